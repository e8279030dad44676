//! The list of attributes in which an ioctl carries its arguments and results.

use std::mem::offset_of;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::abi::uverbs::{IoctlAttribute, IoctlHeader};
use crate::program::{Program, UserBuffer, zero_extend};
use crate::refusal::Refusal;
use crate::state::Udata;

pub const DRIVER_IN: u16 = 0x1000;
pub const DRIVER_OUT: u16 = 0x1001;
const MANDATORY: u16 = 1 << 0;
const VALID_OUTPUT: u16 = 1 << 1;

pub struct Attributes<'a> {
    program: &'a Program,
    /// Each with its address in the program.
    list: Vec<(u64, IoctlAttribute)>,
}

impl<'a> Attributes<'a> {
    /// Reads the attributes after the `header` at `address`, for a method whose own ids are those below `known`.
    pub fn read(
        program: &'a Program,
        address: u64,
        header: &IoctlHeader,
        known: u16,
    ) -> Result<Self, Refusal> {
        const SIZE: usize = size_of::<IoctlAttribute>();
        let len = usize::from(header.attributes) * SIZE;
        if usize::from(header.length) != size_of::<IoctlHeader>() + len {
            return Err(Refusal::Invalid(
                "the ioctl's length does not fit its number of attributes",
            ));
        }
        let first = address.wrapping_add(size_of::<IoctlHeader>() as u64);
        let bytes = program.read_bytes(first, len)?;
        let addresses = (first..).step_by(SIZE);
        let list: Vec<(u64, IoctlAttribute)> =
            addresses.zip(bytes.chunks(SIZE).map(zero_extend)).collect();

        let is_known = |id| id < known || id == DRIVER_IN || id == DRIVER_OUT;
        if list
            .iter()
            .any(|(_, attribute)| !is_known(attribute.id) && attribute.flags & MANDATORY != 0)
        {
            return Err(Refusal::UnknownMethod);
        }
        Ok(Self { program, list })
    }

    fn find(&self, id: u16) -> Result<&(u64, IoctlAttribute), Refusal> {
        self.list
            .iter()
            .find(|(_, attribute)| attribute.id == id)
            .ok_or(Refusal::MissingAttribute(id))
    }

    /// An object's handle or a descriptor's number, which is in the attribute itself.
    pub fn handle<T: FromBytes + IntoBytes>(&self, id: u16) -> Result<T, Refusal> {
        Ok(zero_extend(self.find(id)?.1.data.as_bytes()))
    }

    fn bytes(&self, id: u16) -> Result<Vec<u8>, Refusal> {
        let IoctlAttribute { len, data, .. } = self.find(id)?.1;
        match data.as_bytes().get(..len.into()) {
            Some(inline) => Ok(inline.to_vec()),
            None => Ok(self.program.read_bytes(data, len.into())?),
        }
    }

    pub fn input<T: FromBytes + IntoBytes>(&self, id: u16) -> Result<T, Refusal> {
        Ok(zero_extend(&self.bytes(id)?))
    }

    /// An input that is zero when absent.
    pub fn optional<T: FromBytes + IntoBytes>(&self, id: u16) -> Result<T, Refusal> {
        if self.find(id).is_ok() { self.input(id) } else { Ok(T::new_zeroed()) }
    }

    /// The room for an output, which is marked as filled in.
    pub fn room(&self, id: u16) -> Result<UserBuffer, Refusal> {
        let (address, attribute) = self.find(id)?;
        self.program.write(
            address + offset_of!(IoctlAttribute, flags) as u64,
            &(attribute.flags | VALID_OUTPUT),
        )?;
        Ok(UserBuffer { address: attribute.data, len: attribute.len.into() })
    }

    /// Fills in an output, if the program asked for it.
    pub fn output(
        &self,
        id: u16,
        value: &(impl IntoBytes + Immutable + ?Sized),
    ) -> Result<(), Refusal> {
        if self.find(id).is_ok() {
            self.program.fill(self.room(id)?, value)?;
        }
        Ok(())
    }

    /// Where the handle or descriptor of a new object goes.
    pub fn handle_room(&self, id: u16) -> Result<UserBuffer, Refusal> {
        Ok(UserBuffer {
            address: self.find(id)?.0 + offset_of!(IoctlAttribute, data) as u64,
            len: size_of::<u64>(),
        })
    }

    /// A request and the room for its response, either of which may be absent.
    pub fn udata(&self, request: u16, response: u16) -> Result<Udata, Refusal> {
        Ok(Udata {
            request: if self.find(request).is_ok() { self.bytes(request)? } else { Vec::new() },
            response: if self.find(response).is_ok() {
                self.room(response)?
            } else {
                UserBuffer::default()
            },
        })
    }
}
