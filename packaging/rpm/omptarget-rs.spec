# packaging/package.sh gives this spec a tree that is built and stripped, and the macros that it does not define.
%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none
%global _binary_payload w1.xzdio
%global use_source_date_epoch_as_buildtime 1
%global clamp_mtime_to_source_date_epoch 1
%global _buildhost omptarget-rs

# The loader does not search our folder, so the package must not stand in for LLVM's libomptarget, nor ask for it.
%global __provides_exclude ^libomptarget
%global __requires_exclude ^libomptarget|pkg-config$

Name:           omptarget-rs
Version:        %{project_version}
Release:        1
Summary:        OpenMP offload runtime for programs built by Clang and Flang
Group:          Development/Libraries
License:        Apache-2.0 WITH LLVM-exception

%description
%include %{_sourcedir}/description

%install
cp -a %{_sourcedir}/tree/usr %{buildroot}

%preun -f %{_sourcedir}/before-removal

%files
/usr/bin/omptarget
/usr/include/*
/usr/lib64/cmake
/usr/lib64/omptarget
/usr/lib64/pkgconfig/*
/usr/share/bash-completion/completions/*
/usr/share/fish/vendor_completions.d/*
/usr/share/modulefiles
/usr/share/zsh/site-functions/*
%doc /usr/share/doc/omptarget-rs
%doc /usr/share/man/man1/*
%license /usr/share/licenses/omptarget-rs

%changelog
* %{release_day} %{packager} - %{version}-%{release}
- Release %{version}.
