//! Protection domains, memory regions and memory windows.

use std::mem;

use ferrule_rings::Format;
use ferrule_transport::{Access, RegionSpec, WindowType};

use crate::abi::object::ObjectType;
use crate::abi::uverbs::{AllocMw, RegMr, RegMrResponse, ReregMr};
use crate::program::{PAGE, Pin};
use crate::refusal::Refusal;
use crate::state::{Call, ObjectData};

const ZERO_BASED: u32 = 1 << 5;
const ON_DEMAND: u32 = 1 << 6;
const HUGETLB: u32 = 1 << 7;
/// Hints, such as relaxed ordering, that a driver may ignore.
const OPTIONAL_ACCESS: u32 = 0x3ff << 20;

fn checked_access(flags: u32) -> Result<Access, Refusal> {
    let access = Access::from_bits_truncate(flags);
    if access.intersects(Access::REMOTE_WRITE | Access::REMOTE_ATOMIC)
        && !access.contains(Access::LOCAL_WRITE)
    {
        Err(Refusal::Invalid(
            "access lets peers write, but not the card itself\nadd IBV_ACCESS_LOCAL_WRITE",
        ))
    } else if flags & ON_DEMAND != 0 {
        Err(Refusal::Invalid("this card has no on-demand paging\nremove IBV_ACCESS_ON_DEMAND"))
    } else if flags & !(Access::all().bits() | ZERO_BASED | HUGETLB | OPTIONAL_ACCESS) != 0 {
        Err(Refusal::Invalid("access has bits that are no IBV_ACCESS_ flags"))
    } else {
        Ok(access)
    }
}

fn lets_card_write(access: Access) -> bool {
    !(access - Access::REMOTE_READ).is_empty()
}

impl Call<'_> {
    pub fn alloc_pd(&mut self) -> Result<u32, Refusal> {
        let number =
            self.device.pd_numbers.take().ok_or_else(|| self.device.exhausted(ObjectType::Pd))?;
        self.create(ObjectType::Pd, number, ObjectData::None, Vec::new(), |call| {
            call.respond_exactly(&number)
        })
    }

    /// Tells whether the pages are writable.
    fn pin_region(
        &mut self,
        &RegMr { start, length, iova, .. }: &RegMr,
        access: Access,
    ) -> Result<bool, Refusal> {
        if start % PAGE != iova % PAGE {
            return Err(Refusal::PageOffset { address: start, iova });
        }
        let pin = match self.device.model.format {
            _ if lets_card_write(access) => Pin::Write,
            Format::Mlx4 => Pin::WriteUnlessReadOnly,
            Format::Arbel | Format::Tavor => Pin::Read,
        };
        self.pin("the region", start, length, pin)
    }

    fn require_key(&self, kind: ObjectType) -> Result<(), Refusal> {
        if self.device.keys < self.device.model.limits.max_mr {
            Ok(())
        } else {
            Err(self.device.exhausted(kind))
        }
    }

    pub fn reg_mr(&mut self, request: RegMr) -> Result<RegMrResponse, Refusal> {
        let access = checked_access(request.access)?;
        let pd = self.context.objects.number(ObjectType::Pd, request.pd)?;
        let writable = self.pin_region(&request, access)?;
        self.require_key(ObjectType::Mr)?;
        let spec = RegionSpec {
            pd,
            address: request.start,
            iova: request.iova,
            length: request.length,
            access,
        };
        let key = self.fabric.register_region(self.process, self.device.id, spec)?;
        self.device.keys += 1;
        let is_cq_ring = self.device.model.format != Format::Mlx4
            && request.iova == 0
            && access == Access::LOCAL_WRITE;
        let detail = if is_cq_ring { ObjectData::CqRing } else { ObjectData::Region { writable } };
        let handle = self.add_object(ObjectType::Mr, key, detail, vec![request.pd]);
        Ok(RegMrResponse { handle, lkey: key, rkey: key })
    }

    /// Gives the lkey and the rkey, which stay the same.
    pub fn rereg_mr(
        &mut self,
        ReregMr { handle, flags, region: request }: ReregMr,
    ) -> Result<[u32; 2], Refusal> {
        const TRANSLATION: u32 = 1 << 0;
        const PD: u32 = 1 << 1;
        const ACCESS: u32 = 1 << 2;
        self.device.require_connectx("re-registration")?;
        Refusal::unless_among("flags", flags, TRANSLATION | PD | ACCESS)?;
        if flags == 0 {
            return Err(Refusal::Invalid("flags names nothing to change"));
        }
        let object = self.context.objects.get(ObjectType::Mr, handle)?;
        let (key, mut writable) =
            (object.number, matches!(object.detail, ObjectData::Region { writable: true }));
        let spec = self.fabric.region(self.process, self.device.id, key);
        let mut spec = spec.ok_or(Refusal::UnknownHandle { kind: ObjectType::Mr, handle })?;

        if flags & PD != 0 {
            spec.pd = self.context.objects.number(ObjectType::Pd, request.pd)?;
        }
        if flags & ACCESS != 0 {
            spec.access = checked_access(request.access)?;
            if lets_card_write(spec.access) && !writable {
                return Err(Refusal::NotPermitted(
                    "the region's pages are read-only, so the card cannot be let write",
                ));
            }
        }
        if flags & TRANSLATION != 0 {
            // The driver lets go of the old pages first.
            self.context.objects.get(ObjectType::Mr, handle)?.charges.clear();
            writable = self.pin_region(&request, spec.access)?;
            spec = RegionSpec {
                address: request.start,
                iova: request.iova,
                length: request.length,
                ..spec
            };
        }
        self.fabric.reregister_region(self.device.id, key, spec)?;
        if flags & TRANSLATION != 0 {
            self.fabric.pin_region_again(self.device.id, key);
            self.context.objects.get(ObjectType::Mr, handle)?.charges =
                mem::take(&mut self.charges);
        }
        self.context.objects.get(ObjectType::Mr, handle)?.detail = ObjectData::Region { writable };
        if flags & PD != 0 {
            self.context.objects.set_uses(handle, vec![request.pd]);
        }
        Ok([key, key])
    }

    /// Gives the handle and the rkey.
    pub fn alloc_mw(&mut self, request: AllocMw) -> Result<[u32; 2], Refusal> {
        self.device.require_connectx("memory windows")?;
        let pd = self.context.objects.number(ObjectType::Pd, request.pd)?;
        Refusal::unless_in("the window's type", request.mw_type, 1..=2)?;
        let window_type = if request.mw_type == 1 { WindowType::One } else { WindowType::Two };
        self.require_key(ObjectType::Mw)?;
        let key = self.fabric.allocate_window(self.process, self.device.id, pd, window_type)?;
        self.device.keys += 1;
        Ok([self.add_object(ObjectType::Mw, key, ObjectData::None, vec![request.pd]), key])
    }
}
