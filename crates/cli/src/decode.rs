//! `ferrule decode`: shows a WQE or CQE from a hex dump field by field, and explains the errors
//! that drivers log.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use clap::ValueEnum;
use ferrule_rings::dump::{self, Causes, Family, HexError, Logged, Report, SendContext};
use ferrule_rings::{Format, Opcode, Service, Syndrome};

/// The exit status for input that cannot be read; 1 is for an entry that is malformed.
pub const UNREADABLE: u8 = 2;
/// Room for a dump amid a good deal of log.
const LONGEST_INPUT: u64 = 1 << 20;

/// After an error, `mlx4_en` dumps the CQE, then logs this, then dumps the WQE.
const BETWEEN_DUMPS: &str = "related wqe";

const EXAMPLES: &str = "\
Examples:
  ferrule decode mlx4 send 0000000a 00000002 0000000c 00000000 00000040 00001a00 00000000 39a4c000
  dmesg | ferrule decode
  ferrule decode 'mlx4: local QP operation err (QPN 000231, WQE index 70000, vendor syndrome 6f, opcode = 5e)'
  ferrule decode tavor send --opcode write --file wqe.xxd

Exit status: 0 if the entry is well formed, 1 if it is malformed, 2 if the input cannot be read.";

/// Explain a driver's error message, or show a WQE or CQE field by field and name what is malformed
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, override_usage = "ferrule decode [OPTIONS] [FORMAT [ENTRY]] [TEXT]...")]
pub struct Args {
    /// FORMAT is mlx4, tavor or arbel [default: as the text says]. ENTRY is send, receive, srq or cqe
    /// [default: cqe]. The text is lines of a log, plain or spaced hex, 0x words, xxd or hexdump -C
    /// [default: standard input]
    #[arg(value_name = "TEXT")]
    words: Vec<String>,
    /// Read the text from a file
    #[arg(long, short)]
    file: Option<PathBuf>,
    /// The type of a send WQE's QP
    #[arg(long, ignore_case = true, default_value = "rc")]
    qp_type: QpType,
    /// A Tavor or Arbel send WQE's opcode, which is not in the WQE itself
    #[arg(long, ignore_case = true)]
    opcode: Option<OpcodeName>,
    /// A Tavor or Arbel send WQE's size in units of 16 bytes [default: as far as the dump has data]
    #[arg(long, value_parser = clap::value_parser!(u32).range(..64))]
    size: Option<u32>,
}

#[derive(Clone, Copy, ValueEnum)]
enum FormatName {
    #[value(aliases = ["connectx", "connectx2", "connectx3", "connectx3-roce"])]
    Mlx4,
    Tavor,
    Arbel,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Entry {
    #[value(aliases = ["wqe", "sq"])]
    Send,
    #[value(aliases = ["recv", "rq"])]
    Receive,
    Srq,
    Cqe,
}

#[derive(Clone, Copy, ValueEnum)]
enum QpType {
    Rc,
    Uc,
    Ud,
    Xrc,
    RawPacket,
}

#[derive(Clone, Copy, ValueEnum)]
enum OpcodeName {
    Send,
    SendImm,
    Write,
    WriteImm,
    Read,
    CompareSwap,
    FetchAdd,
    Bind,
}

pub fn main(args: &Args) -> anyhow::Result<ExitCode> {
    let mut words = args.words.as_slice();
    let format = take::<FormatName>(&mut words).map(Format::from);
    let entry = take(&mut words).unwrap_or(Entry::Cqe);
    if let Some(format) = format {
        // Options that do not fit are refused before any input is waited for.
        args.decode(format, entry, &[])?;
    }
    let text = args.text(words)?.to_lowercase();

    let mut shown = Shown::default();
    let outcome = Request { args, format, entry }.explain(&text, &mut shown);
    match io::stdout().write_all(shown.text().as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(error).context("cannot write the result")
        }
        _ => outcome.map(|()| ExitCode::from(u8::from(shown.malformed))),
    }
}

/// Takes the first word off, if it is one of `T`'s names.
fn take<T: ValueEnum>(words: &mut &[String]) -> Option<T> {
    let value = T::from_str(words.first()?.trim(), true).ok()?;
    words.split_off_first();
    Some(value)
}

/// What will be printed. Mail quotes an error again and again, and each is shown once.
#[derive(Default)]
struct Shown {
    entries: Vec<String>,
    seen: HashSet<String>,
    syndromes: Vec<Syndrome>,
    malformed: bool,
}

impl Shown {
    fn add(&mut self, entry: String, syndrome: Option<Syndrome>) {
        if self.seen.insert(entry.clone()) {
            self.entries.push(entry);
        }
        self.syndromes.extend(syndrome.filter(|syndrome| !self.syndromes.contains(syndrome)));
    }

    fn text(&self) -> String {
        let causes = self.syndromes.iter().map(|&syndrome| Causes(syndrome).to_string());
        self.entries.iter().cloned().chain(causes).collect()
    }
}

struct Request<'a> {
    args: &'a Args,
    format: Option<Format>,
    entry: Entry,
}

impl Request<'_> {
    fn explain(&self, text: &str, shown: &mut Shown) -> anyhow::Result<()> {
        let named = dump::family_of(text);
        let (mut family, mut has_cqe, mut broken) = (named, false, None);
        for logged in dump::read_log(text) {
            match logged {
                Logged::Error(error) => {
                    self.check_family(error.family)?;
                    family = error.family.or(family);
                    shown.add(error.to_string(), error.syndrome);
                }
                Logged::Cqe(bytes) if self.entry == Entry::Cqe => {
                    self.show(family, &bytes, shown)?;
                    has_cqe = true;
                }
                Logged::Cqe(_) => {}
                Logged::Broken(start) => broken = Some(start),
            }
        }
        if has_cqe || (!shown.entries.is_empty() && !dump::holds_a_dump(text)) {
            return Ok(());
        }

        let dump = match text.split_once(BETWEEN_DUMPS) {
            Some((cqe, _)) if self.entry == Entry::Cqe => cqe,
            Some((_, wqe)) => wqe,
            None => text,
        };
        match (dump::read_hex(dump), broken) {
            (Ok(bytes), _) => self.show(named.or(family), &bytes, shown),
            (Err(_), Some(start)) => {
                bail!("the line that starts \"{start}\" is cut short or garbled; paste all of it")
            }
            (Err(error), None) => {
                self.check_family(named)?;
                ensure!(
                    self.format.is_some() || dump::holds_a_dump(text) || error == HexError::Empty,
                    "found no error message of mlx4 or mthca, and no dump: {error}; \
                     a dump's format is mlx4, tavor or arbel"
                );
                Err(error.into())
            }
        }
    }

    /// Refuses what another family logged, which would decode as nonsense.
    fn check_family(&self, found: Option<Family>) -> anyhow::Result<()> {
        match (found, self.format) {
            (Some(Family::Other(name)), _) => {
                bail!("this comes from {name}, whose formats differ; Ferrule reads mlx4 and mthca")
            }
            (Some(Family::Mlx4), Some(Format::Tavor | Format::Arbel)) => {
                bail!("this comes from mlx4, not from mthca; give the format mlx4")
            }
            (Some(Family::Mthca), Some(Format::Mlx4)) => {
                bail!("this comes from mthca, not from mlx4; give the format tavor or arbel")
            }
            _ => Ok(()),
        }
    }

    fn show(&self, family: Option<Family>, bytes: &[u8], shown: &mut Shown) -> anyhow::Result<()> {
        self.check_family(family)?;
        let format = match (self.format, family) {
            (Some(format), _) => format,
            (None, Some(Family::Mlx4)) => Format::Mlx4,
            // Both kinds of InfiniHost have the one CQE.
            (None, Some(Family::Mthca)) if self.entry == Entry::Cqe => Format::Arbel,
            _ => bail!("nothing says which card wrote this; give the format: mlx4, tavor or arbel"),
        };
        let report = self.args.decode(format, self.entry, bytes)?;
        let syndrome = dump::syndrome_of(format, bytes).filter(|_| self.entry == Entry::Cqe);
        shown.malformed |= report.problem.is_some();
        shown.add(report.to_string(), syndrome);
        Ok(())
    }
}

impl Args {
    fn decode(&self, format: Format, entry: Entry, bytes: &[u8]) -> anyhow::Result<Report> {
        let is_linked_send = entry == Entry::Send && format != Format::Mlx4;
        ensure!(
            is_linked_send || (self.opcode.is_none() && self.size.is_none()),
            "--opcode and --size are only for the send WQEs of Tavor and Arbel"
        );
        Ok(match entry {
            Entry::Send => dump::send(self.send_context(format)?, self.qp_type.into(), bytes),
            Entry::Receive => dump::receive(format, false, bytes),
            Entry::Srq => dump::receive(format, true, bytes),
            Entry::Cqe => dump::completion(format, bytes),
        })
    }

    fn send_context(&self, format: Format) -> anyhow::Result<SendContext> {
        Ok(match (format, self.qp_type, self.opcode.map(Opcode::from)) {
            (Format::Mlx4, ..) => SendContext::Mlx4,
            (_, QpType::Xrc | QpType::RawPacket, _) => {
                bail!("Tavor and Arbel have only RC, UC and UD QPs")
            }
            (_, _, None) => {
                bail!(
                    "give --opcode: on Tavor and Arbel, a send's opcode is in its doorbell or in the WQE before it"
                )
            }
            (Format::Tavor, _, Some(opcode)) => SendContext::Tavor { opcode, units: self.size },
            (Format::Arbel, _, Some(opcode)) => SendContext::Arbel { opcode, units: self.size },
        })
    }

    fn text(&self, words: &[String]) -> anyhow::Result<String> {
        match (&self.file, words) {
            (Some(_), [word, ..]) => {
                bail!(
                    "{word:?} is neither a format nor an entry, and --file already gives the text"
                )
            }
            (Some(path), []) => File::open(path)
                .map_err(anyhow::Error::from)
                .and_then(read_text)
                .with_context(|| format!("cannot read {}", path.display())),
            (None, _) if words.is_empty() || words == ["-"] => {
                read_text(io::stdin()).context("cannot read the input")
            }
            (None, _) => Ok(words.join(" ")),
        }
    }
}

fn read_text(source: impl Read) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    source.take(LONGEST_INPUT + 1).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() as u64 <= LONGEST_INPUT,
        "it is longer than {LONGEST_INPUT} bytes; give only the part around the error"
    );
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

impl From<FormatName> for Format {
    fn from(name: FormatName) -> Self {
        match name {
            FormatName::Mlx4 => Self::Mlx4,
            FormatName::Tavor => Self::Tavor,
            FormatName::Arbel => Self::Arbel,
        }
    }
}

impl From<QpType> for Service {
    fn from(name: QpType) -> Self {
        match name {
            QpType::Rc => Self::Rc,
            QpType::Uc => Self::Uc,
            QpType::Ud => Self::Ud,
            QpType::Xrc => Self::Xrc,
            QpType::RawPacket => Self::RawPacket,
        }
    }
}

impl From<OpcodeName> for Opcode {
    fn from(name: OpcodeName) -> Self {
        match name {
            OpcodeName::Send => Self::Send,
            OpcodeName::SendImm => Self::SendWithImmediate,
            OpcodeName::Write => Self::Write,
            OpcodeName::WriteImm => Self::WriteWithImmediate,
            OpcodeName::Read => Self::Read,
            OpcodeName::CompareSwap => Self::CompareAndSwap,
            OpcodeName::FetchAdd => Self::FetchAndAdd,
            OpcodeName::Bind => Self::Bind,
        }
    }
}
