//! Reads bytes from hex as people paste it: plain, spaced, `0x` words, `xxd`, `hexdump -C`, or the
//! dumps that the kernel and the stock providers log.

/// The most bytes that a dump may hold. No WQE has more than 1024.
pub const LONGEST_DUMP: usize = 4096;

/// What the mlx4 and mthca kernel drivers print before the words of a CQE.
const KERNEL_CQE: &str = "cqe contents";
/// How `od -A x` starts a dump, and how plain `od` and `hexdump` do.
const BARE_OFFSETS: [&str; 2] = ["000000", "0000000"];
/// Besides white space, these may stand between groups of digits.
const SEPARATORS: &str = ",;:-_{}[]\"'`>\\";

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum HexError {
    #[error("the input holds no hex digits")]
    Empty,
    #[error("line {line}: {word:?} is not hex")]
    NotHex { line: usize, word: String },
    #[error(
        "line {line}: {word:?} has {digits} digits, which leaves its bytes in doubt; pad it with zeros"
    )]
    Ragged { line: usize, word: String, digits: usize },
    #[error(
        "line {line} is labelled {found:#x}, but the lines before it end at {expected:#x}; paste one whole dump"
    )]
    Gap { line: usize, found: u64, expected: u64 },
    #[error("line {line} starts a second CQE; paste one at a time")]
    SecondDump { line: usize },
    #[error(
        "line {line} looks like a debugger's words, which are in the CPU's byte order; dump bytes, as in x/64xb"
    )]
    DebuggerWords { line: usize },
    #[error(
        "line {line} starts with an offset of od or plain hexdump, which would be taken for data; use xxd or hexdump -C"
    )]
    BareOffsets { line: usize },
    #[error("the dump is longer than {LONGEST_DUMP} bytes; paste one WQE or CQE")]
    TooLong,
}

/// One line of input, less what a log or a tool put before the data.
#[derive(Clone, Copy)]
enum Line<'a> {
    Plain(&'a str),
    /// Data at an offset or address, which a debugger writes with `0x`.
    Labelled {
        offset: u64,
        debugger: bool,
        data: &'a str,
    },
    KernelCqe(&'a str),
}

pub fn read_hex(text: &str) -> Result<Vec<u8>, HexError> {
    let text = text.to_lowercase().replace("\r\n", "\n");
    let lines: Vec<_> = (1..).zip(text.split(['\n', '\r']).map(classify)).collect();
    let plain: Option<Vec<_>> = lines
        .iter()
        .map(
            |&(number, line)| {
                if let Line::Plain(data) = line { Some((number, data)) } else { None }
            },
        )
        .collect();
    let bytes = match plain {
        Some(lines) => read_plain(&lines)?,
        None => read_labelled(&lines)?,
    };
    match bytes.len() {
        0 => Err(HexError::Empty),
        1..=LONGEST_DUMP => Ok(bytes),
        _ => Err(HexError::TooLong),
    }
}

/// Whether a dump starts somewhere among the lines of a log.
pub fn holds_a_dump(log: &str) -> bool {
    log.to_lowercase().split(['\n', '\r']).any(starts_a_dump)
}

/// Whether a line in lower case is the first of a dump that stands among other lines.
pub(super) fn starts_a_dump(line: &str) -> bool {
    match classify(line) {
        Line::Labelled { offset, debugger, .. } => offset == 0 || debugger,
        Line::KernelCqe(_) => true,
        Line::Plain(_) => false,
    }
}

fn classify(line: &str) -> Line<'_> {
    let line = without_timestamp(line.trim_start_matches(|c: char| c == '>' || c.is_whitespace()));
    // A Markdown fence may name a language.
    if line.strip_prefix("```").is_some_and(|name| name.trim().chars().all(char::is_alphabetic)) {
        return Line::Plain("");
    }
    if let Some((_, words)) = line.split_once(KERNEL_CQE) {
        return Line::KernelCqe(words);
    }
    let uncommented =
        line.split('#').next().and_then(|line| line.split("//").next()).unwrap_or(line);
    bracket_label(line)
        .or_else(|| hexdump_label(line))
        .or_else(|| colon_label(line))
        .unwrap_or(Line::Plain(uncommented))
}

/// Drops `dmesg`'s `[  12.345678]` and whatever syslog put before it.
fn without_timestamp(line: &str) -> &str {
    let is_seconds = |text: &str| text.contains('.') && text.trim().parse::<f64>().is_ok();
    match line.split_once(']') {
        Some((before, after))
            if before.rsplit_once('[').is_some_and(|(_, inside)| is_seconds(inside)) =>
        {
            after
        }
        _ => line,
    }
}

fn labelled<'a>(label: &str, data: &'a str) -> Option<Line<'a>> {
    let digits = label.strip_prefix("0x").unwrap_or(label);
    let offset = u64::from_str_radix(digits, 16).ok().filter(|_| is_hex(digits))?;
    Some(Line::Labelled { offset, debugger: digits != label && digits.len() > 4, data })
}

/// `[1c] fe000000`, as the stock mthca provider prints.
fn bracket_label(line: &str) -> Option<Line<'_>> {
    let (label, data) = line.trim_start().strip_prefix('[')?.split_once(']')?;
    labelled(label.trim(), data).filter(|_| label.trim().len() <= 3 && is_hex(data.trim()))
}

/// `00000010  00 01 ...  |..|`
fn hexdump_label(line: &str) -> Option<Line<'_>> {
    let (label, data) = line.trim().split_once(char::is_whitespace)?;
    labelled(label, data).filter(|_| data.ends_with('|'))
}

/// `00000010: 0001 ...`, perhaps behind a log's prefix or with a debugger's `<symbol>`.
fn colon_label(line: &str) -> Option<Line<'_>> {
    const MOST_PREFIX_COLONS: usize = 12;
    line.match_indices(':').take(MOST_PREFIX_COLONS).find_map(|(colon, _)| {
        let (before, data) = (&line[..colon], &line[colon + 1..]);
        let before = before
            .strip_suffix('>')
            .and_then(|text| text.rsplit_once('<'))
            .map_or(before, |(text, _)| text);
        let mut prefix = before.split_whitespace();
        let label = prefix.next_back()?;
        let first = data.split_whitespace().next().unwrap_or_default();
        // A boot log has sentences such as `Fallback order for Node 0: 0 1`.
        let is_sentence = prefix.next().is_some() && first.len() == 1;
        let data_follows = is_hex(digits_of(first)) && !is_sentence;
        labelled(label, data)
            .filter(|_| data.starts_with(char::is_whitespace) && (data_follows || label.len() >= 8))
    })
}

/// Every line must be hex, since nothing would show that one had been left out.
fn read_plain(lines: &[(usize, &str)]) -> Result<Vec<u8>, HexError> {
    let words: Vec<_> = lines
        .iter()
        .flat_map(|&(line, data)| words_of(data).map(move |word| (line, word)))
        .collect();
    if let [(line, first), _, ..] = words[..]
        && BARE_OFFSETS.contains(&first)
    {
        return Err(HexError::BareOffsets { line });
    }
    let width = number_width(words.iter().map(|&(_, word)| word));
    let mut bytes = Vec::new();
    for (line, word) in words {
        bytes.extend(read_word(line, word, width)?);
    }
    Ok(bytes)
}

/// Lines without a label are the rest of the log. The labels show whether any data is missing.
fn read_labelled(lines: &[(usize, Line<'_>)]) -> Result<Vec<u8>, HexError> {
    let mut dump = Dump::default();
    for &(number, line) in lines {
        match line {
            Line::KernelCqe(_) if !dump.bytes.is_empty() => {
                return Err(HexError::SecondDump { line: number });
            }
            Line::KernelCqe(words) => dump.bytes = read_plain(&[(number, words)])?,
            Line::Labelled { debugger: true, data, .. } if number_width(words_of(data)) > 2 => {
                return Err(HexError::DebuggerWords { line: number });
            }
            Line::Labelled { offset, data, .. } => {
                dump.place(number, offset, read_row(number, data)?)?
            }
            Line::Plain(text) => match text.trim() {
                "*" => dump.repeating = true,
                // `hexdump` ends with the length alone.
                length if dump.repeating && is_hex(length) => {
                    dump.place(
                        number,
                        u64::from_str_radix(length, 16).map_err(|_| HexError::TooLong)?,
                        Vec::new(),
                    )?;
                }
                _ => {}
            },
        }
    }
    Ok(dump.bytes)
}

#[derive(Default)]
struct Dump {
    bytes: Vec<u8>,
    start: Option<u64>,
    last_row: Vec<u8>,
    /// A `*` stands for copies of the last row, up to the next label.
    repeating: bool,
}

impl Dump {
    fn place(&mut self, line: usize, found: u64, row: Vec<u8>) -> Result<(), HexError> {
        let start = *self.start.get_or_insert(found);
        let end = |bytes: &[u8]| start.wrapping_add(bytes.len() as u64);
        while self.repeating && !self.last_row.is_empty() && end(&self.bytes) < found {
            self.bytes.extend(&self.last_row);
            if self.bytes.len() > LONGEST_DUMP {
                return Err(HexError::TooLong);
            }
        }
        if end(&self.bytes) != found {
            return Err(HexError::Gap { line, found, expected: end(&self.bytes) });
        }
        self.bytes.extend(&row);
        (self.last_row, self.repeating) = (row, false);
        Ok(())
    }
}

/// Reads a labelled line's data, up to the column that shows the same bytes as text.
fn read_row(line: usize, data: &str) -> Result<Vec<u8>, HexError> {
    let (mut row, mut rest) = (Vec::new(), data.trim_end());
    while !rest.is_empty() && !is_text_column(rest, &row) {
        let text = rest.trim_start();
        let (word, after) = text.split_at(text.find(char::is_whitespace).unwrap_or(text.len()));
        row.extend(read_word(line, word, 2)?);
        if row.len() > LONGEST_DUMP {
            return Err(HexError::TooLong);
        }
        rest = after;
    }
    Ok(row)
}

/// The column may itself look like hex, so it is known by what it shows; or, in a dump that was
/// edited, by its length and the gap before it.
fn is_text_column(rest: &str, row: &[u8]) -> bool {
    let visible = |c: &char| !c.is_whitespace() && *c != '|';
    let shown = row.iter().map(|&byte| {
        if matches!(byte, b' '..=b'~') { char::from(byte.to_ascii_lowercase()) } else { '.' }
    });
    let edited = || {
        rest.starts_with("  ")
            && rest.trim().trim_matches('|').len() == row.len()
            && rest.contains('.')
    };
    !row.is_empty() && (rest.chars().filter(visible).eq(shown.filter(visible)) || edited())
}

fn words_of(data: &str) -> impl Iterator<Item = &str> {
    data.split(|c: char| c.is_whitespace() || SEPARATORS.contains(c))
        .filter(|word| !word.is_empty())
}

/// `x` is what is left of `\x`.
fn digits_of(word: &str) -> &str {
    word.strip_prefix("0x").or_else(|| word.strip_prefix('x')).unwrap_or(word)
}

fn is_hex(digits: &str) -> bool {
    !digits.is_empty() && digits.bytes().all(|digit| digit.is_ascii_hexdigit())
}

/// `0x` numbers may lack leading zeros, so their neighbours say how many digits they stand for.
fn number_width<'a>(words: impl Iterator<Item = &'a str>) -> usize {
    let lengths = words.filter_map(|word| word.strip_prefix("0x")).map(str::len);
    match lengths
        .fold((usize::MAX, 0), |(least, most), length| (least.min(length), most.max(length)))
    {
        (_, 0..=2) => 2,
        (4, 4) => 4,
        _ => 8,
    }
}

fn read_word(line: usize, word: &str, number_width: usize) -> Result<Vec<u8>, HexError> {
    let digits = digits_of(word);
    let shown = || word.chars().take(40).collect();
    if !is_hex(digits) {
        return Err(HexError::NotHex { line, word: shown() });
    }
    let width = if word.starts_with("0x") { number_width } else { 0 };
    let padded = format!("{digits:0>width$}");
    let whole = width == 0 || padded.len().is_multiple_of(width);
    let bytes = hex::decode(&padded).ok().filter(|_| whole);
    bytes.ok_or_else(|| HexError::Ragged { line, word: shown(), digits: digits.len() })
}
