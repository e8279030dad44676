//! Receive-side scaling: work queues, indirection tables, and the QPs that spread frames over them.
//!
//! To the card a WQ is a raw-packet QP, and a table is a run of consecutive QP numbers.

use std::time::Instant;

use ferrule_rings::Service;
use ferrule_transport::{HashFields, QpAttributes, QpSpec, QpState, ReceiveSide, Rss};

use crate::abi::mlx4;
use crate::abi::object::ObjectType;
use crate::abi::qp::QpType;
use crate::abi::uverbs::{
    CreateQp, CreateTable, CreateTableResponse, CreateWq, CreateWqResponse, Extension, ModifyWq,
};
use crate::driver::mlx4::{HASH_FIELDS, RSS_TABLE_SIZE, TOEPLITZ, wq_layout};
use crate::events::EventSource;
use crate::refusal::Refusal;
use crate::state::{Call, Device, Object, ObjectData, QpPlan, Wq, WqRange, WqTable};

/// The card's states for those of `enum ibv_wq_state`: RESET, RDY and ERR.
const WQ_STATES: [QpState; 3] = [QpState::Reset, QpState::ReadyToReceive, QpState::Error];

fn hash_fields(command: &mlx4::CreateRssQp) -> Result<HashFields, Refusal> {
    const BOTH: u64 = 0b11;
    if command.rx_hash_function != TOEPLITZ {
        return Err(Refusal::Unsupported("rx_hash_function is not IBV_RX_HASH_FUNC_TOEPLITZ"));
    }
    Refusal::unless_among("rx_hash_fields_mask", command.rx_hash_fields_mask, HASH_FIELDS)?;
    let pairs = [0, 2, 4, 6].map(|shift| command.rx_hash_fields_mask >> shift & BOTH);
    if pairs.iter().any(|&pair| pair != 0 && pair != BOTH) {
        return Err(Refusal::Unsupported(
            "rx_hash_fields_mask has a source without its destination, or the reverse",
        ));
    }
    let [ipv4, ipv6, tcp, udp] = pairs.map(|pair| pair == BOTH);
    if (tcp || udp) && !(ipv4 || ipv6) {
        return Err(Refusal::Unsupported(
            "rx_hash_fields_mask has ports, and neither IPv4 nor IPv6 addresses",
        ));
    }
    Ok(HashFields { ipv4, ipv6, tcp, udp })
}

impl Call<'_> {
    /// Changes the kernel's view of a WQ, and then the card's to match.
    fn update_wq(&mut self, number: u32, change: impl FnOnce(&mut Wq)) -> Result<(), Refusal> {
        let wq = self.device.wqs.get_mut(&number).ok_or(ferrule_transport::Error::Unknown("WQ"))?;
        let in_effect = |wq: &Wq| if wq.rss_qps == 0 { QpState::Reset } else { wq.state };
        let before = in_effect(wq);
        change(wq);
        let attributes =
            QpAttributes { state: in_effect(wq), port: wq.port, ..QpAttributes::default() };
        if attributes.state != before {
            self.fabric.modify_qp(Instant::now(), self.device.qp(number), attributes)?;
        }
        Ok(())
    }

    /// An RSS QP brings up its WQs as it leaves RESET.
    pub fn modify_rss_qp(
        &mut self,
        wq_table: WqTable,
        from: QpState,
        to: &QpAttributes,
    ) -> Result<(), Refusal> {
        match (from, to.state) {
            (QpState::Reset, QpState::Init) => {}
            (QpState::Init, QpState::ReadyToReceive) => return Ok(()),
            _ => {
                return Err(Refusal::Unsupported(
                    "an RSS QP only goes from RESET to INIT, and from there to RTR",
                ));
            }
        }
        let serves_other_port = |wq: &Wq| wq.rss_qps > 0 && wq.port != to.port;
        if wq_table
            .numbers()
            .filter_map(|number| self.device.wqs.get(&number))
            .any(serves_other_port)
        {
            return Err(Refusal::Invalid("a WQ of the table serves an RSS QP on the other port"));
        }
        wq_table.numbers().try_for_each(|number| {
            self.update_wq(number, |wq| *wq = Wq { port: to.port, rss_qps: wq.rss_qps + 1, ..*wq })
        })
    }

    pub fn bring_down_wqs(&mut self, wq_table: WqTable) -> Result<(), Refusal> {
        wq_table.numbers().try_for_each(|number| self.update_wq(number, |wq| wq.rss_qps -= 1))
    }
}

impl Device {
    pub fn give_back_range(&mut self, range: &mut WqRange) {
        range.for_each(|number| self.qp_numbers.give_back(number));
    }
}

impl Call<'_> {
    fn take_wq_number(&mut self, log_range_size: u8) -> Result<u32, Refusal> {
        if u32::from(log_range_size) > RSS_TABLE_SIZE.ilog2() {
            return Err(Refusal::Unsupported(
                "the range of WQ numbers is larger than max_rwq_indirection_table_size",
            ));
        }
        if self.context.wq_range.is_empty() {
            let size = 1 << log_range_size;
            let first = self.device.qp_numbers.take_run(size, |first| first.is_multiple_of(size));
            self.context.wq_range = first.map(|first| first..first + size).unwrap_or_default();
        } else if log_range_size != 0 {
            return Err(Refusal::Invalid(
                "a new range of WQ numbers is asked for, and the last is not yet used up",
            ));
        }
        self.context.wq_range.next().ok_or_else(|| self.device.exhausted(ObjectType::Wq))
    }

    pub fn create_wq(&mut self, request: CreateWq) -> Result<CreateWqResponse, Refusal> {
        const SCATTER_FCS: u32 = 1 << 1;
        let CreateWq { user_handle, max_wr, max_sge, .. } = request;
        if !self.device.model.is_ethernet() {
            return Err(Refusal::Unsupported(
                "WQs need a card with Ethernet ports\nuse --card connectx3-roce",
            ));
        }
        Refusal::unless_among("wq_type", request.wq_type, 0)?;
        Refusal::unless_among("create_flags", request.create_flags, SCATTER_FCS)?;
        let pd = self.context.objects.number(ObjectType::Pd, request.pd)?;
        let cq = self.device.cq(self.context.objects.number(ObjectType::Cq, request.cq)?);
        let command: mlx4::CreateWq = self.driver_request()?;
        Refusal::unless_among("comp_mask", request.comp_mask | command.comp_mask, 0)?;
        if command.reserved != [0; _] || self.udata.response.len != 0 {
            return Err(Refusal::Unsupported(
                "the driver's request has reserved bits set, or asks for a response",
            ));
        }
        let queue = wq_layout(self, command.buffers, max_wr, max_sge)?;

        let wqn = self.take_wq_number(command.log_range_size)?;
        let id = self.device.qp(wqn);
        self.device.wqs.insert(wqn, Wq::default());
        let handle = self.create(
            ObjectType::Wq,
            wqn,
            ObjectData::None,
            vec![request.pd, request.cq],
            |call| {
                let ring = Box::new(call.device.receive_ring(wqn, queue, false));
                Ok(call.fabric.create_qp(QpSpec {
                    id,
                    process: call.process,
                    user_handle,
                    pd,
                    service: Service::RawPacket,
                    send: None,
                    receive: ReceiveSide::Own { ring, cq },
                    block_loopback: false,
                    scatter_fcs: request.create_flags == SCATTER_FCS,
                })?)
            },
        )?;
        self.subscribe(handle, EventSource::WorkQueue(id), None, user_handle);
        // The driver rounds both sizes up, and returns them as they were asked for.
        Ok(CreateWqResponse {
            extension: Extension::of::<CreateWqResponse>(),
            handle,
            max_wr,
            max_sge,
            wqn,
        })
    }

    pub fn modify_wq(&mut self, request: ModifyWq) -> Result<(), Refusal> {
        const STATE: u32 = 1 << 0;
        const CURRENT_STATE: u32 = 1 << 1;
        let wqn = self.context.objects.number(ObjectType::Wq, request.handle)?;
        Refusal::unless_among("attr_mask", request.attr_mask, STATE | CURRENT_STATE)?;
        Refusal::unless_in("attr_mask", request.attr_mask, STATE..=STATE | CURRENT_STATE)?;
        if request.attr_mask & STATE == 0 {
            return Ok(());
        }
        Refusal::unless_in("wq_state", request.wq_state, 0..=2)?;
        let to = WQ_STATES[request.wq_state as usize];
        match (self.device.wqs.get(&wqn).map(|wq| wq.state), to) {
            (Some(QpState::Error), QpState::ReadyToReceive) => {
                Err(Refusal::Invalid("a WQ cannot go from ERR to RDY\ntake it to RESET first"))
            }
            (Some(QpState::Reset), QpState::Error) => {
                Err(Refusal::Invalid("a WQ cannot go from RESET to ERR"))
            }
            _ => self.update_wq(wqn, |wq| wq.state = to),
        }
    }

    pub fn create_table(
        &mut self,
        request: CreateTable,
        wqs: &[u32],
    ) -> Result<CreateTableResponse, Refusal> {
        Refusal::unless_among("comp_mask", request.comp_mask, 0)?;
        Refusal::unless_in("log_ind_tbl_size", request.log_size, 0..=RSS_TABLE_SIZE.ilog2())?;
        let count = 1 << request.log_size;
        Refusal::unless_room("list of WQs", size_of_val(wqs), count as usize * size_of::<u32>())?;
        let wqs = wqs[..count as usize].to_vec();
        let numbers = wqs.iter().map(|&wq| self.context.objects.number(ObjectType::Wq, wq));
        let numbers = numbers.collect::<Result<Vec<_>, _>>()?;

        let wq_table = WqTable { first: numbers[0], count };
        if !wq_table.first.is_multiple_of(count) || !wq_table.numbers().eq(numbers) {
            return Err(Refusal::Invalid(
                "the WQs' numbers must be consecutive, and the first a multiple of the table's size\n\
                 set MLX4DV_SET_CTX_ATTR_LOG_WQS_RANGE_SZ with mlx4dv_set_context_attr before creating them",
            ));
        }
        let handle = self.add_object(
            ObjectType::RwqIndTable,
            wq_table.first,
            ObjectData::Table(wq_table),
            wqs,
        );
        Ok(CreateTableResponse {
            extension: Extension::of::<CreateTableResponse>(),
            handle,
            number: 0,
        })
    }

    pub fn plan_rss_qp(&mut self, qp_type: QpType, request: &CreateQp) -> Result<QpPlan, Refusal> {
        let (objects, handle) = (&mut self.context.objects, request.indirection_table);
        let pd = objects.number(ObjectType::Pd, request.pd)?;
        let &mut Object { detail: ObjectData::Table(wq_table), .. } =
            objects.get(ObjectType::RwqIndTable, handle)?
        else {
            return Err(Refusal::UnknownHandle { kind: ObjectType::RwqIndTable, handle });
        };
        if request.caps.max_recv_wr != 0 || request.caps.max_recv_sge != 0 || request.is_srq != 0 {
            return Err(Refusal::Invalid(
                "an RSS QP receives through its WQs, so it has no receive queue or SRQ",
            ));
        }
        if qp_type != QpType::RawPacket
            || request.caps.max_send_wr != 0
            || request.create_flags != 0
        {
            return Err(Refusal::Unsupported(
                "an RSS QP must be IBV_QPT_RAW_PACKET, with no send queue and no flags",
            ));
        }
        let command: mlx4::CreateRssQp = self.driver_request()?;
        Refusal::unless_among("the driver's comp_mask", command.comp_mask | command.reserved1, 0)?;
        let table = wq_table.numbers().map(|number| self.device.qp(number)).collect();
        let rss = Rss { table, key: command.rx_hash_key, fields: hash_fields(&command)? };
        let mut plan = QpPlan::bare(qp_type, ReceiveSide::Spread(rss), vec![request.pd, handle]);
        (plan.pd, plan.qp.wq_table) = (pd, Some(wq_table));
        Ok(plan)
    }
}
