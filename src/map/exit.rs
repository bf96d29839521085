//! Leaving a data environment. A launch already knows its mappings; `exit data` first `locate`s them.

use super::{
    attach::WORD,
    item::{Clauses, Item, MapType},
    plan::{Flags, Plan, Reference, Rules, Stop, not_present},
    record::{Fence, Id, Mapping, Origin, lowered},
    table::{Found, View},
};

impl Plan {
    /// Finds and pins the mappings to release. After an error the caller must `finish`.
    pub fn locate(&mut self, view: &mut View<'_>, items: &mut [Item], rules: Rules) -> Result<(), Stop> {
        for (index, item) in items.iter_mut().enumerate() {
            item.reference = 0;
            if item.kind.intersects(MapType::UNMAPPED) {
                continue;
            }
            match view.find_item(item)? {
                // The extended range of another section's mapping.
                Some(id) if item.size == 0 && !view.try_record(id)?.holds(item.begin, 0) => {}
                Some(id) => item.reference = self.mark(view, id, item.kind, index)?,
                None if item.kind.contains(MapType::PRESENT) && !rules.unified_memory => {
                    return Err(not_present(item, false));
                }
                None => {}
            }
            if item.kind.contains(MapType::POINTEE)
                && let Found::Within(id) = view.find(item.pointer, item.pointer + WORD)?
                && view.try_record(id)?.origin == Origin::BasePointer
            {
                self.mark(view, id, item.kind & (MapType::HOLD | MapType::DELETE), index)?;
            }
        }
        Ok(())
    }

    #[inline]
    fn mark(&mut self, view: &mut View<'_>, id: Id, kind: MapType, index: usize) -> Result<u32, Stop> {
        let (place, reference) = self.reference(view.try_record(id)?, id, index)?;
        reference.flags |= Flags::count_for(kind);
        if kind.contains(MapType::DELETE) {
            reference.flags |= if kind.contains(MapType::HOLD) { Flags::DELETE_HOLD } else { Flags::DELETE_DYNAMIC };
        }
        if kind.contains(MapType::ALWAYS | MapType::FROM) {
            reference.flags |= Flags::ALWAYS_FROM;
        }
        Ok(place)
    }

    /// Lowers the counts and plans the downloads. Gives whether `finish` has anything left to do.
    ///
    /// With `device_is_idle`, a mapping that simply stays is let go of at once. The others change together, or, after
    /// an error, not at all; the caller then tries again.
    #[inline(always)]
    pub fn release(
        &mut self,
        view: &mut View<'_>,
        clauses: &Clauses,
        rules: Rules,
        device_is_idle: bool,
    ) -> Result<bool, Stop> {
        let mut unsettled = false;
        for reference in self.references[1..]
            .iter_mut()
            .filter(|reference| reference.flags.intersects(Flags::COUNTED | Flags::PINNED))
        {
            if !reference.flags.contains(Flags::PINNED) && !pin_again(reference, view)? {
                continue;
            }
            let mapping = view.try_record(reference.id)?;
            let (dynamic, hold) = counts_after(reference.flags, mapping);
            let leaves = dynamic | hold == 0;
            if leaves || reference.flags.contains(Flags::ALWAYS_FROM) {
                let fenced_by_another = mapping.fence != Fence::Open && !reference.flags.contains(Flags::FENCED);
                if fenced_by_another || leaves && mapping.pins > 1 {
                    return Err(Stop::Fenced);
                }
                unsettled = true;
                continue;
            }
            (mapping.dynamic_count, mapping.hold_count) = (dynamic, hold);
            reference.flags.remove(Flags::COUNTED);
            if device_is_idle {
                reference.let_go(mapping);
            }
        }
        if unsettled {
            self.depart(view, clauses);
            if rules.unified_memory {
                self.spare_host_storage();
            }
        }
        Ok(unsettled || !device_is_idle)
    }

    #[inline(always)]
    fn depart(&mut self, view: &mut View<'_>, clauses: &Clauses) {
        for reference in self.references[1..].iter_mut().filter(|reference| reference.flags.intersects(Flags::COUNTED))
        {
            let mapping = view.record(reference.id);
            (mapping.dynamic_count, mapping.hold_count) = counts_after(reference.flags, mapping);
            reference.flags.remove(Flags::COUNTED);
            if mapping.dynamic_count | mapping.hold_count == 0 {
                mapping.fence = Fence::InTransit;
                reference.flags |= Flags::LEAVING;
                self.flags |= Flags::LEAVING;
            }
        }
        self.bytes = 0;
        for (index, item) in clauses.items.iter().enumerate().filter(|(_, item)| item.kind.contains(MapType::FROM)) {
            if is_copied_out(self.references[item.reference as usize].flags, item.kind) {
                self.download(view, item, index);
            }
        }
        if !clauses.rows.is_empty() {
            self.move_strided(view, clauses, MapType::FROM, is_copied_out);
        }
    }
}

#[inline(always)]
fn is_copied_out(flags: Flags, kind: MapType) -> bool {
    flags.intersects(if kind.contains(MapType::ALWAYS) { Flags::LEAVING | Flags::ALWAYS_FROM } else { Flags::LEAVING })
}

/// A construct that had to wait has let go meanwhile. Gives false if another has removed the mapping since.
#[cold]
fn pin_again(reference: &mut Reference, view: &mut View<'_>) -> Result<bool, Stop> {
    // The shard may have shrunk, too.
    let record = view.held.try_get(reference.id.shard())?.records.get_mut(reference.id.slot());
    let is_same =
        |it: &&mut Mapping| (it.begin, it.end, it.device) == (reference.begin, reference.end, reference.device());
    let Some(mapping) = record.filter(|mapping| is_same(mapping) && mapping.is_live()) else {
        reference.flags = Flags::empty();
        return Ok(false);
    };
    if mapping.fence != Fence::Open {
        return Err(Stop::Fenced);
    }
    mapping.pins += 1;
    reference.flags |= Flags::PINNED;
    Ok(true)
}

#[inline(always)]
fn counts_after(flags: Flags, mapping: &Mapping) -> (u32, u32) {
    let lower = |count: u32, counted: Flags, deleted: Flags| {
        if flags.contains(counted) { lowered(count, flags.contains(deleted)) } else { count }
    };
    (
        lower(mapping.dynamic_count, Flags::DYNAMIC, Flags::DELETE_DYNAMIC),
        lower(mapping.hold_count, Flags::HOLD, Flags::DELETE_HOLD),
    )
}
