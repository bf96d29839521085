//! `requires unified_shared_memory`: data that is mapped without `close` is present, but has no copy.

use super::{
    item::{Item, MapType},
    plan::{Flags, Plan, StridedTransfer},
    record::{Mapping, Origin},
    table::View,
};

/// Only `close` makes a copy, and a member cannot leave its parent.
pub(super) fn stays_on_host(kind: MapType) -> bool {
    !kind.contains(MapType::CLOSE) || kind & (MapType::MEMBER | MapType::POINTEE) == MapType::MEMBER
}

impl Mapping {
    /// Under unified memory, whether the corresponding storage is the original.
    pub(super) fn is_hosts(&self) -> bool {
        self.device == self.begin
    }
}

impl Plan {
    /// A mapping that tells `omp_target_is_present`, and a later `close`, that the data is there already.
    #[inline(never)]
    pub(super) fn create_unified(&mut self, view: &mut View<'_>, item: &Item, index: usize) -> u32 {
        // With no copy, no pointer needs an extended range.
        let place = self.create(view, &Item { base: item.begin, ..*item }, index, Origin::Unified);
        let reference = &mut self.references[place as usize];
        reference.flags = (reference.flags - Flags::CREATED) | Flags::CREATED_UNIFIED;
        view.record(reference.id).device = item.begin;
        place
    }

    /// Takes out of the plan all that would copy, patch or free the host's own storage.
    #[inline(never)]
    pub(super) fn spare_host_storage(&mut self) {
        let references = &mut self.references;
        for reference in
            references.iter_mut().filter(|reference| reference.shift == 0 && reference.flags.contains(Flags::LEAVING))
        {
            reference.flags = (reference.flags - Flags::LEAVING) | Flags::LEAVING_UNIFIED;
        }
        let has_copy = |place: u32| references[place as usize].shift != 0;
        self.patches.retain(|patch| has_copy(patch.reference));
        for list in [&mut self.uploads, &mut self.downloads] {
            list.retain(|transfer| has_copy(transfer.reference));
        }
        for list in [&mut self.strided_uploads, &mut self.strided_downloads] {
            list.retain(|StridedTransfer(span, _)| has_copy(span.reference));
        }
    }
}
