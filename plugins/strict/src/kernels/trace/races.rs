//! Finds accesses of one launch that nothing orders.
//!
//! The verdict follows from the nesting of regions and from barriers, not from which access came first. Other
//! synchronisation counts generously: whatever a thread did before a critical region, a lock, a flush or an atomic
//! update is taken to precede whatever another thread does after a later one.

use omptarget_cpu::RegionKind;
use rustc_hash::FxHashMap;

/// A team, or a thread of a parallel region.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct MemberId(u32);

impl MemberId {
    /// It launches the kernel.
    pub const ROOT: Self = Self(0);
}

#[derive(Clone, Copy)]
pub struct Region {
    id: u32,
    kind: RegionKind,
    encountered: Epoch,
}

/// A member between two of its barriers.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Epoch {
    member: MemberId,
    barriers: u32,
}

struct Member {
    region: Region,
    depth: u32,
    barriers: u32,
    /// When it or a member nested in it last synchronised.
    synchronised_at: u64,
}

/// An instruction's access to a scalar.
#[derive(Debug, Clone, Copy)]
pub struct Access {
    pub instruction: usize,
    pub is_write: bool,
    pub may_be_atomic: bool,
    pub value: u64,
}

#[derive(Clone, Copy)]
struct Recorded {
    access: Access,
    epoch: Epoch,
    time: u64,
}

#[derive(Default)]
struct History {
    write: Option<Recorded>,
    /// The latest, and one that is not ordered with it.
    reads: [Option<Recorded>; 2],
    /// It has been updated atomically, so its plain loads and stores are taken for atomic too.
    is_atomic: bool,
}

/// An address, with the member whose stack it is in, or else the root. Members take turns on one stack.
pub type Location = (MemberId, usize);

pub struct Conflict {
    pub earlier: Access,
    pub between: RegionKind,
    /// The later member has read the location before it wrote it.
    pub is_update: bool,
}

pub struct Races {
    members: Members,
    histories: FxHashMap<Location, History>,
    regions: u32,
    time: u64,
}

struct Members(Vec<Member>);

impl Members {
    fn get(&self, id: MemberId) -> &Member {
        &self.0[id.0 as usize]
    }

    /// The kind of the region in which the two may run at the same time, if there is one.
    fn unordered(&self, earlier: &Recorded, mut later: Epoch) -> Option<RegionKind> {
        let mut epoch = earlier.epoch;
        while epoch.member != later.member {
            let (first, second) = (self.get(epoch.member), self.get(later.member));
            if first.region.id == second.region.id {
                let have_synchronised = first.synchronised_at.min(second.synchronised_at) > earlier.time;
                return (epoch.barriers == later.barriers && !have_synchronised).then_some(first.region.kind);
            } else if first.depth >= second.depth {
                epoch = first.region.encountered;
            } else {
                later = second.region.encountered;
            }
        }
        None
    }
}

impl Races {
    pub fn new() -> Self {
        let region =
            Region { id: 0, kind: RegionKind::Teams, encountered: Epoch { member: MemberId::ROOT, barriers: 0 } };
        let root = Member { region, depth: 0, barriers: 0, synchronised_at: 0 };
        Self { members: Members(vec![root]), histories: FxHashMap::default(), regions: 0, time: 0 }
    }

    pub fn member_count(&self) -> usize {
        self.members.0.len()
    }

    fn epoch(&self, member: MemberId) -> Epoch {
        Epoch { member, barriers: self.members.get(member).barriers }
    }

    pub fn fork(&mut self, encountering: MemberId, kind: RegionKind) -> Region {
        self.regions += 1;
        Region { id: self.regions, kind, encountered: self.epoch(encountering) }
    }

    pub fn join(&mut self, region: Region) -> MemberId {
        let depth = self.members.get(region.encountered.member).depth + 1;
        self.members.0.push(Member { region, depth, barriers: 0, synchronised_at: 0 });
        MemberId(self.members.0.len() as u32 - 1)
    }

    /// The member that met the region of this one.
    pub fn parent(&self, member: MemberId) -> MemberId {
        self.members.get(member).region.encountered.member
    }

    pub fn pass_barrier(&mut self, member: MemberId) {
        self.members.0[member.0 as usize].barriers += 1;
    }

    pub fn synchronise(&mut self, member: MemberId) {
        self.time += 1;
        self.set_synchronised(member, self.time);
    }

    /// For a member whose synchronisation is no longer followed.
    pub fn assume_synchronised(&mut self, member: MemberId) {
        self.set_synchronised(member, u64::MAX);
    }

    fn set_synchronised(&mut self, mut id: MemberId, time: u64) {
        while id != MemberId::ROOT {
            let member = &mut self.members.0[id.0 as usize];
            member.synchronised_at = member.synchronised_at.max(time);
            id = member.region.encountered.member;
        }
    }

    pub fn update_atomically(&mut self, member: MemberId, location: Location) {
        self.histories.entry(location).or_default().is_atomic = true;
        self.synchronise(member);
    }

    /// A write that leaves the value which the other access saw or left is no conflict.
    pub fn access(&mut self, member: MemberId, location: Location, access: Access) -> Option<Conflict> {
        self.time += 1;
        let new = Recorded { access, epoch: self.epoch(member), time: self.time };
        let (members, history) = (&self.members, self.histories.entry(location).or_default());
        if history.is_atomic {
            self.synchronise(member);
            return None;
        }
        let is_update = access.is_write && history.reads.iter().flatten().any(|read| read.epoch.member == member);
        let conflict = |old: &Option<Recorded>| {
            let old = old.filter(|old| !access.is_write || old.access.value != access.value)?;
            Some(Conflict { earlier: old.access, between: members.unordered(&old, new.epoch)?, is_update })
        };
        let mut found = conflict(&history.write);
        if access.is_write {
            found = found.or_else(|| history.reads.iter().find_map(conflict));
            history.write = Some(new);
        } else if let Some(latest) = history.reads[0].replace(new)
            && members.unordered(&latest, new.epoch).is_some()
        {
            history.reads[1] = Some(latest);
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn region_of_two(races: &mut Races, encountering: MemberId, kind: RegionKind) -> [MemberId; 2] {
        let region = races.fork(encountering, kind);
        [races.join(region), races.join(region)]
    }

    fn write(races: &mut Races, member: MemberId, value: u64) -> Option<RegionKind> {
        let access = Access { instruction: 0, is_write: true, may_be_atomic: false, value };
        races.access(member, (MemberId::ROOT, 8), access).map(|conflict| conflict.between)
    }

    #[test]
    fn a_barrier_orders_its_own_team_only() {
        let races = &mut Races::new();
        let teams = region_of_two(races, MemberId::ROOT, RegionKind::Teams);
        let [first, second] = teams.map(|team| region_of_two(races, team, RegionKind::Parallel));
        assert_eq!(write(races, first[0], 1), None);
        assert_eq!(write(races, first[1], 2), Some(RegionKind::Parallel));
        first.into_iter().chain(second).for_each(|thread| races.pass_barrier(thread));
        assert_eq!(write(races, first[0], 3), None);
        assert_eq!(write(races, second[0], 4), Some(RegionKind::Teams));
    }

    #[test]
    fn successive_regions_and_equal_values_do_not_conflict() {
        let races = &mut Races::new();
        let [first, second] = [(); 2].map(|()| region_of_two(races, MemberId::ROOT, RegionKind::Parallel));
        assert_eq!(
            [(first[0], 1), (first[1], 1), (second[0], 2)].map(|(by, value)| write(races, by, value)),
            [None; 3]
        );
    }

    #[test]
    fn both_sides_must_synchronise() {
        let races = &mut Races::new();
        let [first, second] = region_of_two(races, MemberId::ROOT, RegionKind::Parallel);
        write(races, first, 1);
        races.synchronise(first);
        assert_eq!(write(races, second, 2), Some(RegionKind::Parallel));
        races.synchronise(second);
        races.synchronise(first);
        assert_eq!(write(races, first, 3), None);
    }
}
