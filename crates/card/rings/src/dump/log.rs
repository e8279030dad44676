//! Finds the errors that the stock providers and the kernel's drivers log in one line.
//!
//! Mail quotes these lines and wraps them anywhere, even inside a word. So they are matched against
//! the whole text, with white space and quotation marks ignored.

use std::fmt;

use super::Family;
use super::cqe::LINK_SIZE;
use crate::Syndrome;
use crate::mlx4::cqe::IS_SEND;
use crate::segments::UNIT;

/// Ignored besides white space. Quoted-printable mail ends a wrapped line with `=`, and editors
/// change one dash for another.
const IGNORED: &str = ">|*`\\=-–—";

/// How a driver words one kind of error.
struct Wording {
    /// `None` if both families have it.
    family: Option<Family>,
    title: &'static str,
    /// The syndrome that it is printed for, if it does not state one.
    syndrome: Option<Syndrome>,
    /// `{name}` is a hex number, and `{#name}` a decimal one unless it starts with `0x`.
    pattern: &'static str,
}

const fn mlx4_en(title: &'static str, pattern: &'static str) -> Wording {
    Wording { family: Some(Family::Mlx4), title, syndrome: None, pattern }
}

const TRANSMIT: &str = "mlx4_en: transmit completion with error";
const EITHER_WAY: &str = "mlx4_en: completion with error";

const WORDINGS: &[Wording] = &[
    Wording {
        family: Some(Family::Mlx4),
        title: "mlx4: completion with error",
        syndrome: Some(Syndrome::LocalQpOperation),
        pattern: "local qp operation err (qpn {qpn}, wqe index {wqe_index}, \
                  vendor syndrome {vendor}, opcode {opcode})",
    },
    Wording {
        family: Some(Family::Mthca),
        title: "mthca: completion with error",
        syndrome: Some(Syndrome::LocalQpOperation),
        pattern: "local qp operation err (qpn {qpn}, wqe @ {link}, cqn {cqn}, index {#cq_index})",
    },
    mlx4_en(
        TRANSMIT,
        "cqe error - cqn {cqn}, ci {cq_index}, vendor syndrome: {vendor} syndrome: {syndrome}",
    ),
    mlx4_en(TRANSMIT, "cqe error - vendor syndrome: {vendor} syndrome: {syndrome}"),
    mlx4_en(
        EITHER_WAY,
        "cqe completed in error - vendor syndrome: {#vendor} syndrome: {#syndrome}",
    ),
    mlx4_en(EITHER_WAY, "cqe completed in error - vendor syndrom: {#vendor} syndrom: {#syndrome}"),
    Wording {
        family: None,
        title: "CQ overrun: more completions were waiting than the CQ holds; \
                poll it sooner, or size it for all the queues that use it",
        syndrome: None,
        pattern: "cq overrun on cqn {cqn}",
    },
    Wording {
        family: None,
        title: "CQ access violation: the card could not write to the CQ's buffer",
        syndrome: None,
        pattern: "cq access violation on cqn {cqn}",
    },
];

/// How the kernel's drivers, and the stock mthca provider, print a CQE. `{}` is one of its words.
const CQE_PATTERNS: [&str; 2] = [
    "cqe contents {} {} {} {} {} {} {} {}",
    "[0] {} [4] {} [8] {} [c] {} [10] {} [14] {} [18] {} [1c] {}",
];

/// An error as a driver logged it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ErrorLine {
    pub family: Option<Family>,
    pub syndrome: Option<Syndrome>,
    title: &'static str,
    fields: Vec<(&'static str, String)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Logged {
    Error(ErrorLine),
    Cqe(Vec<u8>),
    /// A line that starts as this known one does, but is cut short or garbled.
    Broken(&'static str),
}

/// Everything that is recognised in the text, in its order.
pub fn read_log(text: &str) -> Vec<Logged> {
    let text = text.to_lowercase().replace("&gt;", ">").replace("=3d", "=");
    let (mut found, mut rest) = (Vec::new(), text.as_str());
    while let Some(first) = rest.chars().next() {
        let recognised = if is_ignored(first) { None } else { read_one(rest) };
        let (logged, after) = recognised.unzip();
        found.extend(logged);
        rest = after.unwrap_or(&rest[first.len_utf8()..]);
    }
    found
}

fn read_one(text: &str) -> Option<(Logged, &str)> {
    let error = WORDINGS.iter().find_map(|wording| {
        let (values, after) = read_pattern(text, wording.pattern)?;
        Some((Logged::Error(wording.explain(&values)), after))
    });
    let cqe = || {
        let (words, after) = CQE_PATTERNS.iter().find_map(|pattern| read_pattern(text, pattern))?;
        Some((Logged::Cqe(words.iter().flat_map(|(_, word)| word.to_be_bytes()).collect()), after))
    };
    let broken = || {
        WORDINGS.iter().find_map(|wording| {
            let (start, _) = wording.pattern.split_once(" {")?;
            Some((Logged::Broken(start), read_literal(text, start)?))
        })
    };
    error.or_else(cqe).or_else(broken)
}

fn is_ignored(c: char) -> bool {
    c.is_whitespace() || IGNORED.contains(c)
}

/// Returns what follows `literal`.
fn read_literal<'a>(text: &'a str, literal: &str) -> Option<&'a str> {
    let mut wanted = literal.chars().filter(|&c| !is_ignored(c));
    wanted.try_fold(text, |text, c| text.trim_start_matches(is_ignored).strip_prefix(c))
}

type Values = Vec<(&'static str, u32)>;

/// Returns the pattern's numbers, and what follows it.
fn read_pattern<'a>(mut text: &'a str, mut pattern: &'static str) -> Option<(Values, &'a str)> {
    let mut values = Vec::new();
    loop {
        // Most places in a log start no pattern, and are left at their first letter.
        read_literal(text, pattern.get(..1).filter(|&first| first != "{").unwrap_or(""))?;
        let Some((literal, rest)) = pattern.split_once('{') else {
            return Some((values, read_literal(text, pattern)?));
        };
        let (name, rest) = rest.split_once('}')?;
        let (value, after) = read_number(read_literal(text, literal)?, name, rest.is_empty())?;
        values.push((name.trim_start_matches('#'), value));
        (text, pattern) = (after, rest);
    }
}

/// A number may be wrapped too, if its width or the words after it show where it ends.
fn read_number<'a>(text: &'a str, name: &str, ends_line: bool) -> Option<(u32, &'a str)> {
    const WORD_DIGITS: usize = 8;
    let is_word = name.is_empty();
    let (radix, mut text) = match read_literal(text, "0x") {
        Some(after) => (16, after),
        None => (if name.starts_with('#') { 10 } else { 16 }, text),
    };
    let mut digits = String::new();
    while !is_word || digits.len() < WORD_DIGITS {
        let may_wrap = digits.is_empty() || is_word || !ends_line;
        let next = if may_wrap { text.trim_start_matches(is_ignored) } else { text };
        let Some(after) = next.strip_prefix(|c: char| c.is_digit(radix)) else { break };
        digits.push_str(&next[..1]);
        text = after;
    }
    let is_whole = if is_word {
        digits.len() == WORD_DIGITS && !text.starts_with(char::is_alphanumeric)
    } else {
        !ends_line || !text.starts_with(char::is_alphanumeric)
    };
    Some((u32::from_str_radix(&digits, radix).ok().filter(|_| is_whole)?, text))
}

impl Wording {
    fn explain(&self, values: &Values) -> ErrorLine {
        let stated = values.iter().find(|(name, _)| *name == "syndrome").map(|&(_, code)| code);
        let code = stated.or(self.syndrome.map(|syndrome| syndrome as u32));
        let syndrome = code.and_then(Syndrome::from_code);
        let mut fields = Vec::from_iter(code.map(|code| {
            let name = syndrome.map_or("unknown".to_owned(), |syndrome| syndrome.to_string());
            ("syndrome", format!("{code:#04x} ({name})"))
        }));
        fields.extend(values.iter().flat_map(|&(name, value)| fields_of(name, value)));
        ErrorLine { family: self.family, syndrome, title: self.title, fields }
    }
}

fn fields_of(name: &str, value: u32) -> Vec<(&'static str, String)> {
    match name {
        // mlx4 prints the flags above the number too.
        "qpn" => vec![("QPN", format!("{:#x}", value & 0xff_ffff))],
        "cqn" => vec![("CQN", format!("{value:#x}"))],
        "cq_index" => vec![("CQ consumer index", value.to_string())],
        "vendor" => vec![("vendor syndrome", format!("{value:#x}"))],
        "wqe_index" if value > u16::MAX.into() => {
            let why = "the stock provider swaps its 16 bits as 32";
            vec![("WQE index", format!("{} (printed as {value:x}: {why})", value >> 16))]
        }
        "wqe_index" => vec![("WQE index", value.to_string())],
        "opcode" => {
            let queue = if value & u32::from(IS_SEND) == 0 { "receive" } else { "send" };
            let meaning = format!("an error on a {queue}; it does not tell the request's opcode");
            vec![("opcode", format!("{value:#04x} ({meaning})"))]
        }
        "link" => {
            let units = value & LINK_SIZE;
            vec![
                ("WQE offset", format!("{:#x}", value & !LINK_SIZE)),
                ("WQE size", format!("{units} ({} bytes)", units as usize * UNIT)),
            ]
        }
        _ => Vec::new(),
    }
}

impl fmt::Display for ErrorLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.title)?;
        self.fields.iter().try_for_each(|(name, value)| writeln!(f, "  {name:<26}{value}"))
    }
}
