//! Who belongs to each multicast group.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use crate::{Error, Gid, QpId};

#[derive(Default)]
pub(crate) struct Groups {
    members: FxHashMap<Gid, BTreeSet<QpId>>,
    /// The same pairs, for finding the groups of a QP.
    memberships: BTreeSet<(QpId, Gid)>,
}

impl Groups {
    pub fn attach(&mut self, qp: QpId, group: Gid) {
        self.memberships.insert((qp, group));
        self.members.entry(group).or_default().insert(qp);
    }

    pub fn detach(&mut self, qp: QpId, group: Gid) -> Result<(), Error> {
        if self.leave(qp, group) { Ok(()) } else { Err(Error::NotAttached(qp, group)) }
    }

    fn leave(&mut self, qp: QpId, group: Gid) -> bool {
        if let Some(members) = self.members.get_mut(&group)
            && members.remove(&qp)
            && members.is_empty()
        {
            self.members.remove(&group);
        }
        self.memberships.remove(&(qp, group))
    }

    pub(super) fn leave_all(&mut self, qp: QpId) {
        let all = (qp, Gid([0; _]))..=(qp, Gid([u8::MAX; _]));
        while let Some(&(_, group)) = self.memberships.range(all.clone()).next() {
            self.leave(qp, group);
        }
    }

    pub fn members(&self, group: Gid) -> Option<&BTreeSet<QpId>> {
        self.members.get(&group)
    }
}
