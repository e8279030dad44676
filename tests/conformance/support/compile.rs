//! Compiles the C files of the tests, again only when they have changed.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

const CONFORMANCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/conformance/programs");
const TOOL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs");
const BUILT: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/programs");
const FLAGS: &[&str] =
    &["-std=gnu11", "-D_GNU_SOURCE", "-O1", "-g", "-Wall", "-Wextra", "-Werror", "-pthread"];

/// Finds a file among the conformance suite's programs or the tool's, which share their names.
pub fn source(name: &str) -> PathBuf {
    let paths = [CONFORMANCE, TOOL].map(|folder| Path::new(folder).join(name));
    let mut found = Vec::from_iter(paths.iter().filter(|path| path.exists()));
    assert!(found.len() == 1, "exactly one of {paths:?} must exist");
    found.remove(0).canonicalize().unwrap()
}

/// Builds `NAME.c` with the support library. A line `/* cc: FLAGS */` in it adds to the command.
pub fn program(name: &str) -> PathBuf {
    let objects = files_in("support")
        .filter(|path| path.ends_with(".c"))
        .map(|path| build(&path, &path.replace(".c", ".o"), &["-c".to_owned()]));
    let mut args: Vec<_> = objects.map(|object| object.display().to_string()).collect();
    args.push("-libverbs".to_owned());
    build(&format!("{name}.c"), name, &args)
}

/// Builds `preload/NAME.c` as a shared object.
pub fn library(name: &str) -> PathBuf {
    let args = ["-shared", "-fPIC"].map(String::from);
    build(&format!("preload/{name}.c"), &format!("{name}.so"), &args)
}

/// Builds `standalone/NAME.c`, which has its own `main` and is not linked against libibverbs.
pub fn standalone(name: &str) -> PathBuf {
    build(&format!("standalone/{name}.c"), name, &[])
}

/// The names of a program's `CASE`s.
pub fn case_names(name: &str) -> BTreeSet<String> {
    let output = Command::new(program(name)).arg("--list").output().unwrap();
    assert!(output.status.success(), "{name} --list: {output:?}");
    String::from_utf8(output.stdout).unwrap().lines().map(String::from).collect()
}

/// The files of a folder of the conformance programs, in a fixed order.
fn files_in(folder: &str) -> impl Iterator<Item = String> {
    let entries = fs::read_dir(Path::new(CONFORMANCE).join(folder)).unwrap();
    let names = entries.map(|entry| format!("{folder}/{}", entry.unwrap().file_name().display()));
    names.collect::<BTreeSet<_>>().into_iter()
}

fn read(name: &str) -> String {
    fs::read_to_string(source(name)).unwrap()
}

/// Sums up a source, the files that it includes by a quoted name, and the support library.
fn fingerprint(source: &str, args: &[String]) -> String {
    let text = read(source);
    let folder = Path::new(source).parent().unwrap();
    let included = text
        .lines()
        .filter_map(|line| line.strip_prefix("#include \"")?.strip_suffix('"'))
        .map(|name| folder.join(name).display().to_string());
    let mut hasher = DefaultHasher::new();
    (FLAGS, args, &text).hash(&mut hasher);
    included.chain(files_in("support")).for_each(|path| read(&path).hash(&mut hasher));
    hasher.finish().to_string()
}

fn build(source: &str, product: &str, args: &[String]) -> PathBuf {
    let product = Path::new(BUILT).join(product);
    // An emulated CPU is too slow for this, so the host has done it.
    if super::guest::card().is_some() {
        return product;
    }
    fs::create_dir_all(product.parent().unwrap()).unwrap();
    let stamp = product.with_added_extension("stamp");
    let lock = File::options().create(true).append(true).open(&stamp).unwrap();
    lock.lock().unwrap();

    let fingerprint = fingerprint(source, args);
    if fs::read_to_string(&stamp).unwrap() != fingerprint || !product.exists() {
        let text = read(source);
        let own_args = text
            .lines()
            .filter_map(|line| line.strip_prefix("/* cc: ")?.strip_suffix(" */"))
            .flat_map(str::split_whitespace);
        let mut cc = Command::new("cc");
        cc.args(FLAGS).args(["-iquote", CONFORMANCE]).arg(self::source(source));
        cc.args(args).args(own_args);
        let output = cc.arg("-o").arg(&product).output().expect("cc runs");
        assert!(output.status.success(), "{cc:?}\n{}", String::from_utf8_lossy(&output.stderr));
        fs::write(&stamp, fingerprint).unwrap();
    }
    product
}
