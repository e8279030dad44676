//! XRC domains and target QPs, which processes share.

use std::collections::BTreeMap;

use ferrule_transport::ReceiveSide;
use rustix::fs::OFlags;

use crate::abi::object::ObjectType;
use crate::abi::qp::QpType;
use crate::abi::uverbs::{CreateQp, CreateQpResponse, OpenQp, OpenXrcd};
use crate::events::EventSource;
use crate::refusal::Refusal;
use crate::state::{Call, Device, ObjectData, QpPlan, Xrcd};

impl Device {
    pub fn close_xrcd(&mut self, number: u32) {
        let Some(xrcd) = self.xrcds.get_mut(&number) else { return };
        xrcd.handles -= 1;
        if xrcd.handles == 0 {
            if let Some((inode, _)) = self.xrcds.remove(&number).and_then(|xrcd| xrcd.file) {
                self.xrcd_of_inode.remove(&inode);
            }
            self.xrcd_numbers.give_back(number);
        }
    }
}

impl Call<'_> {
    pub fn open_xrcd(
        &mut self,
        OpenXrcd { fd: descriptor, oflags }: OpenXrcd,
    ) -> Result<u32, Refusal> {
        const NO_FILE: i32 = -1;
        self.device.require_connectx("XRC")?;
        let oflags = OFlags::from_bits_retain(oflags);
        let hold = || {
            self.program
                .hold(descriptor)
                .ok_or(Refusal::Descriptor { descriptor, expected: "open" })
        };
        let file = (descriptor != NO_FILE).then(hold).transpose()?;

        let inode = file.as_ref().map(|&(inode, _)| inode);
        let number = match inode.and_then(|inode| self.device.xrcd_of_inode.get(&inode)) {
            Some(_) if oflags.contains(OFlags::EXCL) => {
                return Err(Refusal::Invalid(
                    "the file has an XRC domain already, and oflags has O_EXCL",
                ));
            }
            Some(&number) => {
                self.device.xrcds.entry(number).and_modify(|xrcd| xrcd.handles += 1);
                number
            }
            None if file.is_some() && !oflags.contains(OFlags::CREATE) => {
                return Err(Refusal::NoXrcd);
            }
            None => {
                let number = self
                    .device
                    .xrcd_numbers
                    .take()
                    .ok_or_else(|| self.device.exhausted(ObjectType::Xrcd))?;
                self.device.xrcd_of_inode.extend(inode.map(|inode| (inode, number)));
                self.device.xrcds.insert(number, Xrcd { file, handles: 1 });
                number
            }
        };
        Ok(self.add_object(ObjectType::Xrcd, number, ObjectData::None, Vec::new()))
    }

    /// A target has no rings, and its request names its domain in place of a PD.
    pub fn plan_xrc_target(&mut self, request: &CreateQp) -> Result<QpPlan, Refusal> {
        Refusal::unless_among("create_flags", request.create_flags, 0)?;
        let domain = self.context.objects.number(ObjectType::Xrcd, request.pd)?;
        let mut plan =
            QpPlan::bare(QpType::XrcReceive, ReceiveSide::XrcTarget { domain }, vec![request.pd]);
        plan.qp.xrcd = Some(domain);
        Ok(plan)
    }

    pub fn open_qp(&mut self, request: OpenQp) -> Result<CreateQpResponse, Refusal> {
        let OpenQp { user_handle, xrcd, qpn, .. } = request;
        let domain = self.context.objects.number(ObjectType::Xrcd, xrcd)?;
        if request.qp_type != QpType::XrcReceive as u8 {
            return Err(Refusal::Invalid("only an IBV_QPT_XRC_RECV QP can be opened"));
        }
        let qp = self.device.qps.get_mut(&qpn).filter(|qp| qp.xrcd == Some(domain));
        qp.ok_or(Refusal::NotInDomain(qpn))?.handles += 1;
        let handle =
            self.add_object(ObjectType::Qp, qpn, ObjectData::Groups(BTreeMap::new()), vec![xrcd]);
        self.subscribe(handle, EventSource::Qp(self.device.qp(qpn)), None, user_handle);
        Ok(CreateQpResponse { handle, qpn, ..CreateQpResponse::default() })
    }
}
