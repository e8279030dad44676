//! Checks `providers.toml` and turns it into Rust source.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde::Deserialize;
use toml::Spanned;

/// The generated source files.
#[derive(Debug)]
pub struct Tables {
    pub drivers: String,
    pub releases: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    provider: Vec<Provider>,
    release: Vec<Release>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Provider {
    name: Spanned<String>,
    family: Spanned<String>,
    driver_id: u32,
    #[serde(default)]
    match_driver_id: bool,
    kernel_abi: Spanned<[u32; 2]>,
    #[serde(default)]
    pci: Vec<Spanned<String>>,
    #[serde(default)]
    modalias: Vec<Spanned<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Release {
    versions: Spanned<[u32; 2]>,
    private_abi: u32,
    public_abi: u32,
    context_offset: Spanned<usize>,
    #[serde(default)]
    new_verbs: Vec<Spanned<String>>,
}

struct Mistake {
    at: Range<usize>,
    cause: String,
}

fn mistake<T, U>(entry: &Spanned<T>, cause: impl Into<String>) -> Result<U, Mistake> {
    Err(Mistake { at: entry.span(), cause: cause.into() })
}

/// The tables for `text`, or `providers.toml:LINE: CAUSE`.
pub fn generate(text: &str) -> Result<Tables, String> {
    let tables = || {
        let file: File = toml::from_str(text).map_err(|error| Mistake {
            at: error.span().unwrap_or_default(),
            cause: error.message().to_owned(),
        })?;
        Ok(Tables { drivers: drivers(&file.provider)?, releases: releases(&file.release)? })
    };
    tables().map_err(|Mistake { at, cause }| {
        let line = text[..at.start].matches('\n').count() + 1;
        format!("providers.toml:{line}: {cause}")
    })
}

fn drivers(providers: &[Provider]) -> Result<String, Mistake> {
    let mut names = BTreeSet::new();
    let mut claimed = BTreeMap::new();
    let mut entries = String::new();
    for provider in providers {
        let name = printable(&provider.name)?;
        if !names.insert(name) {
            return mistake(&provider.name, format!("there is already a provider called {name}"));
        }
        let family = provider.family.get_ref().trim();
        if !family.split("::").all(is_identifier) {
            return mistake(&provider.family, format!("{family:?} is not the path of a module"));
        }
        let (lowest, highest) = ascending(&provider.kernel_abi)?;

        let mut matches = String::new();
        if provider.match_driver_id {
            matches += &format!("Match::driver_id({}), ", provider.driver_id);
        }
        for entry in &provider.pci {
            let (vendor, device) = pci_id(entry)?;
            if let Some(owner) = claimed.insert((vendor, device), name) {
                return mistake(entry, format!("{owner} already claims {vendor:04x}:{device:04x}"));
            }
            matches += &format!("Match::pci({vendor:#06x}, {device:#06x}), ");
        }
        for entry in &provider.modalias {
            matches += &format!("Match::modalias(c{:?}), ", printable(entry)?);
        }
        if matches.is_empty() {
            return mistake(&provider.name, format!("{name} matches no device"));
        }
        entries += &format!(
            "driver!(c{name:?}, crate::{family}::provider::open, {}, [{lowest}, {highest}], \
             &[{matches}Match::END]),\n",
            provider.driver_id
        );
    }
    Ok(format!("static DRIVERS: [Driver; {}] = [\n{entries}];\n", providers.len()))
}

fn releases(releases: &[Release]) -> Result<String, Mistake> {
    let mut verbs = BTreeSet::new();
    let mut known = BTreeSet::new();
    let mut entries = String::new();
    let mut previous = 0;
    for release @ Release { private_abi, public_abi, .. } in releases {
        let (first, last) = ascending(&release.versions)?;
        if first <= previous {
            return mistake(&release.versions, format!("{first} does not follow {previous}"));
        }
        previous = last;
        if !known.insert((private_abi, public_abi)) {
            return mistake(&release.versions, "an earlier release has the same two ABI numbers");
        }
        let offset = release.context_offset.get_ref();
        if !offset.is_multiple_of(8) {
            return mistake(&release.context_offset, format!("{offset} is not a multiple of 8"));
        }
        for entry in &release.new_verbs {
            let verb = entry.get_ref().trim();
            if !is_identifier(verb) || !verbs.insert(verb) {
                return mistake(entry, format!("{verb:?} is not the name of a new verb"));
            }
        }
        let table: String = verbs.iter().map(|verb| format!("Verb::{verb}, ")).collect();
        entries += &format!(
            "Release {{ first: {first}, last: {last}, abi: Abi {{ private: {private_abi}, \
             public: {public_abi} }}, context_offset: {offset}, verbs: &[{table}] }},\n"
        );
    }
    Ok(format!(
        "/// A member of `verbs_context_ops`, in any release.\n\
         #[derive(Clone, Copy, PartialEq, Eq)]\n#[expect(non_camel_case_types)]\n\
         pub enum Verb {{ {} }}\n\
         /// The length of the longest `verbs_context_ops`.\npub const VERB_COUNT: usize = {};\n\
         pub static RELEASES: [Release; {}] = [\n{entries}];\n",
        Vec::from_iter(verbs.iter().copied()).join(", "),
        verbs.len(),
        releases.len(),
    ))
}

fn pci_id(entry: &Spanned<String>) -> Result<(u16, u16), Mistake> {
    let hex = |digits: &str| {
        u16::from_str_radix(digits.trim().to_lowercase().trim_start_matches("0x"), 16).ok()
    };
    let text = entry.get_ref();
    match text.split_once(':').and_then(|(vendor, device)| hex(vendor).zip(hex(device))) {
        Some(id) => Ok(id),
        None => mistake(entry, format!("{text:?} is not a PCI id such as \"15b3:1003\"")),
    }
}

fn ascending(range: &Spanned<[u32; 2]>) -> Result<(u32, u32), Mistake> {
    match *range.get_ref() {
        [low, high] if low <= high => Ok((low, high)),
        [low, high] => mistake(range, format!("the range runs backwards, from {low} to {high}")),
    }
}

fn printable(entry: &Spanned<String>) -> Result<&str, Mistake> {
    match entry.get_ref().trim() {
        text if !text.is_empty() && text.chars().all(|c| c.is_ascii_graphic()) => Ok(text),
        text => mistake(entry, format!("{text:?} must be printable ASCII without spaces")),
    }
}

fn is_identifier(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}
