//! Describes a field's place and meaning, and shows its value.

use std::fmt;

use crate::segments::UNIT;
use crate::{Opcode, Syndrome};

/// One field of a dump, as it is shown.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field {
    /// Of the field's first byte, from the start of the dump.
    pub offset: usize,
    pub name: &'static str,
    pub value: String,
}

/// A segment of a WQE, or a whole CQE.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Section {
    pub title: &'static str,
    pub fields: Vec<Field>,
}

impl fmt::Display for Section {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.title)?;
        self.fields.iter().try_for_each(|Field { offset, name, value }| {
            writeln!(f, "  {offset:#05x}  {name:<26}{value}")
        })
    }
}

#[derive(Clone, Copy)]
pub(super) enum Show {
    Hex,
    Decimal,
    YesNo,
    /// A size in units of 16 bytes.
    Units,
    /// The field's bits where they are, as a link's offset is.
    Unshifted,
    SendOpcode,
    Syndrome,
    Named(&'static [(u8, &'static str)]),
    Gid,
    Mac,
}

/// Where a field lies in its segment.
#[derive(Clone, Copy)]
pub(super) struct Spec {
    name: &'static str,
    offset: usize,
    length: usize,
    /// The field's bits in the big-endian number that its bytes make.
    mask: u128,
    show: Show,
}

/// A field of whole bytes.
pub(super) const fn bytes(name: &'static str, offset: usize, length: usize, show: Show) -> Spec {
    Spec { name, offset, length, mask: u128::MAX, show }
}

/// A field in the 32-bit word at `offset`.
pub(super) const fn bits(name: &'static str, offset: usize, mask: u32, show: Show) -> Spec {
    Spec { name, offset, length: 4, mask: mask as u128, show }
}

pub(super) const fn flag(name: &'static str, offset: usize, mask: u32) -> Spec {
    bits(name, offset, mask, Show::YesNo)
}

impl Spec {
    /// Reads the field from the segment at `start`, unless the dump ends before it.
    pub(super) fn read(&self, dump: &[u8], start: usize) -> Option<Field> {
        let offset = start + self.offset;
        let bytes = dump.get(offset..offset + self.length)?;
        let masked =
            bytes.iter().fold(0, |number, &byte| number << 8 | u128::from(byte)) & self.mask;
        let number = masked >> self.mask.trailing_zeros();
        let code = u32::try_from(number).unwrap_or(u32::MAX);
        let named = |name: Option<String>| {
            format!("{number:#04x} ({})", name.as_deref().unwrap_or("unknown"))
        };
        let value = match self.show {
            Show::Hex => format!("{number:#x}"),
            Show::Decimal => number.to_string(),
            Show::YesNo => if number == 0 { "no" } else { "yes" }.to_owned(),
            Show::Units => format!("{number} ({} bytes)", number * UNIT as u128),
            Show::Unshifted => format!("{masked:#x}"),
            Show::SendOpcode => named(Opcode::from_code(code).map(|opcode| opcode.to_string())),
            Show::Syndrome => named(Syndrome::from_code(code).map(|syndrome| syndrome.to_string())),
            Show::Named(names) => named(name_of(names, code).map(str::to_owned)),
            Show::Gid => std::net::Ipv6Addr::from(number).to_string(),
            Show::Mac => {
                bytes.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(":")
            }
        };
        Some(Field { offset, name: self.name, value })
    }
}

pub(super) fn name_of(names: &[(u8, &'static str)], code: u32) -> Option<&'static str> {
    names.iter().find(|&&(known, _)| u32::from(known) == code).map(|&(_, name)| name)
}

/// Reads the fields of `tables` from the segment at `start`, in the order of their offsets.
pub(super) fn section(
    title: &'static str,
    tables: &[&[Spec]],
    dump: &[u8],
    start: usize,
) -> Section {
    let mut fields: Vec<_> =
        tables.iter().copied().flatten().filter_map(|spec| spec.read(dump, start)).collect();
    fields.sort_by_key(|field| field.offset);
    Section { title, fields }
}
