//! What a command has to work with.

use ferrule_transport::{DeviceId, Fabric};
use zerocopy::{FromBytes, IntoBytes};

use super::command::{Hcr, Outcome};
use super::users::Users;
use crate::memory::GuestMemory;

pub(super) struct Call<'a> {
    pub hcr: Hcr,
    pub fabric: &'a mut Fabric,
    pub memory: &'a GuestMemory,
    pub users: &'a mut Users,
    pub device: DeviceId,
    pub ethernet: bool,
}

impl Call<'_> {
    /// The start of the command's input mailbox.
    pub fn inbox<T: FromBytes + IntoBytes>(&self) -> Outcome<T> {
        self.hcr.inbox(self.memory)
    }
}
