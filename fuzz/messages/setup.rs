//! The valid commands that connect a QP to itself, which a fuzzer would take too long to find.

use ferrule_kernel::Card;
use ferrule_rings::Memory;
use zerocopy::IntoBytes;

use crate::{BASE, PAGE, PAGES, RESPONSE, Session, header};

const GET_CONTEXT: u32 = 0;
const ALLOC_PD: u32 = 3;
const REG_MR: u32 = 9;
const CREATE_CQ: u32 = 18;
const CREATE_QP: u32 = 24;
const MODIFY_QP: u32 = 26;

const ALL_RIGHTS: u32 = 0xf;
const COMPLETIONS: u32 = 0x10_2000;
pub const RECORDS: u32 = 0x10_3000;
pub const QUEUES: u32 = 0x10_4000;

/// A QP type, and the attributes that it needs to reach INIT, RTR and RTS.
type Service = (u32, [u32; 3]);
const RC: Service = (2, [0x39, 0x12_9181, 0x1_2e01]);
const UC: Service = (3, [0x39, 0x10_1181, 0x1_0001]);
const UD: Service = (4, [0x71, 0x1, 0x1_0001]);
const RAW_PACKET: Service = (8, [0x21, 0x1, 0x1]);

impl Session {
    /// Leaves the QP's number in `self.qpn`, and a key for all of memory in `self.key`.
    pub fn connect(&mut self, card: Card, choice: u8) {
        let services: &[_] =
            if card == Card::ConnectX3Roce { &[UD, RAW_PACKET] } else { &[RC, UC, UD] };
        let (qp_type, masks) = services[usize::from(choice) % services.len()];
        let answer = RESPONSE as u32;
        self.succeed(GET_CONTEXT, &[answer, 0]);
        let [pd, _] = self.succeed(ALLOC_PD, &[answer, 0]);
        self.key = self.register(pd, BASE as u32, BASE as u32);

        // mlx4 names a ring by its address, and mthca by the key of a region at iova 0.
        let mut rings = |ring, record: u32| match card {
            Card::Arbel | Card::Tavor => {
                vec![self.register(pd, ring, 0), 0, RECORDS, 0, RECORDS, 0, record, record + 1]
            }
            _ => vec![ring, 0, RECORDS + 8 * record, 0, 0x606, 0],
        };
        let (cq_rings, qp_rings) = (rings(COMPLETIONS, 0), rings(QUEUES, 2));
        let [cq, _] = self
            .succeed(CREATE_CQ, &[&[answer, 0, 0, 0, 7, 0, u32::MAX, 0], &cq_rings[..]].concat());
        let core = [answer, 0, 0, 0, pd, cq, cq, 0, 4, 4, 2, 2, 0, qp_type << 8];
        let [qp, qpn] = self.succeed(CREATE_QP, &[&core, &qp_rings[..]].concat());
        self.qpn = qpn;

        for (state, mask) in (1..).zip(masks) {
            let to_lid_1 = [0, 0, 0, 0, 0, 1, 0, 1 << 24];
            let rest = [
                qp,
                mask,
                0,
                0,
                0,
                qpn,
                ALL_RIGHTS,
                0,
                3 << 16 | state,
                0x0101_0100,
                0x0001_0101,
                0,
            ];
            self.succeed(MODIFY_QP, &[&to_lid_1[..], &to_lid_1, &rest].concat());
        }
        self.leave_send_queue_to_software();
    }

    /// Sets mlx4's owner bits. Its send queue comes first, and InfiniHost ignores them.
    fn leave_send_queue_to_software(&self) {
        for offset in (0..PAGE).step_by(64).filter(|_| self.driver_id == crate::MLX4) {
            self.memory.write(u64::from(QUEUES) + offset, &[0x80]).unwrap();
        }
    }

    fn register(&mut self, pd: u32, start: u32, iova: u32) -> u32 {
        let length = (BASE + u64::from(PAGES) * PAGE) as u32 - start;
        self.succeed(
            REG_MR,
            &[RESPONSE as u32, 0, start, 0, length, 0, iova, 0, pd, ALL_RIGHTS, 0, 0],
        )[1]
    }

    /// Gives the first two words of the response.
    fn succeed(&mut self, command: u32, words: &[u32]) -> [u32; 2] {
        let bytes = [&header(command, 2 + words.len(), 64), words.as_bytes()].concat();
        assert!(
            self.write(0, &bytes),
            "command {command}: {:?}",
            self.kernel.fabric_mut().take_findings()
        );
        let mut response = [0; 2];
        self.memory.read(RESPONSE, response.as_mut_bytes()).unwrap();
        response
    }
}
