//! Builds the provider and the preload library for embedding, generates the table of libibverbs
//! releases, and names this build of the card.
//!
//! `cargo install` delivers no shared objects, and nothing may link the provider, so both come
//! from a nested release build.

#[allow(dead_code, reason = "only the provider needs the table of drivers")]
#[path = "../../build/providers.rs"]
mod providers;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

/// What decides the behaviour of a card and of the libraries that it hands out, from the root.
const SOURCES: &[&str] = &[
    "Cargo.lock",
    "Cargo.toml",
    "build",
    "build.rs",
    "providers.toml",
    "src",
    "crates/card",
    "crates/cli/build.rs",
    "crates/cli/src",
    "crates/preload",
    "crates/protocol",
];

/// Settings of the outer build that would make the nested one lint, or rebuild needlessly.
const NOT_INHERITED: &[&str] = &["RUSTC_WORKSPACE_WRAPPER", "CLIPPY_ARGS"];

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|error| panic!("{name}: {error}"))
}

fn main() -> io::Result<()> {
    let root = Path::new(&variable("CARGO_MANIFEST_DIR")).join("../..").canonicalize()?;
    let mut hasher = DefaultHasher::new();
    for source in SOURCES.iter().map(|source| root.join(source)) {
        println!("cargo::rerun-if-changed={}", source.display());
        hash_contents(&source, &mut hasher)?;
    }
    println!("cargo::rustc-env=FERRULE_BUILD={:016x}", hasher.finish());

    let out = PathBuf::from(variable("OUT_DIR"));
    let tables = providers::generate(&fs::read_to_string(root.join("providers.toml"))?);
    fs::write(out.join("releases.rs"), tables.map_err(io::Error::other)?.releases)?;
    for (package, library) in
        [("ferrule", "libferrule.so"), ("ferrule-preload", "libferrule_preload.so")]
    {
        fs::copy(build(&root, &out, package)?.join(library), out.join(library))?;
    }
    link_alias(&out)
}

/// Links an empty library that has the stock provider's soname and symbol version, and needs ours.
///
/// It also needs `libmlx4.so`, which will be a link to itself. The loader then knows it by that name
/// too, and gives it to a later `dlopen` of either, whatever the search path.
fn link_alias(out: &Path) -> io::Result<()> {
    let link = |name: &str, flags: &[&str]| {
        let mut cc = Command::new(env::var_os("RUSTC_LINKER").unwrap_or("cc".into()));
        cc.current_dir(out).args(["-shared", "-nostdlib", "-s", "-o", name]);
        run(cc.arg(format!("-Wl,-soname,{name}")).args(flags).args(["-x", "c", "/dev/null"]))
    };
    fs::write(out.join("alias.map"), "MLX4_1.0 { };\n")?;
    link("libmlx4.so", &[])?;
    // The old kind of rpath comes before LD_LIBRARY_PATH, which may lead to the stock library.
    // The loader reads 16 bytes after the `$`, and without the slashes valgrind can report that.
    let own_folder = "-Wl,--disable-new-dtags,-rpath,$ORIGIN////////////";
    let needs = ["-L.", "-Wl,--no-as-needed", "-lferrule", "-lmlx4"];
    link("libmlx4.so.1", &[&["-Wl,--version-script=alias.map", own_folder], &needs[..]].concat())
}

fn run(command: &mut Command) -> io::Result<()> {
    let status = command.stdout(io::stderr()).status()?;
    if status.success() { Ok(()) } else { Err(io::Error::other(format!("{command:?}: {status}"))) }
}

/// Returns the folder that holds the package's library.
fn build(root: &Path, out: &Path, package: &str) -> io::Result<PathBuf> {
    // OUT_DIR is TARGET/PROFILE/build/PACKAGE/out. All profiles share one nested build.
    let target_dir = out.ancestors().nth(4).unwrap_or(out).join("embedded");
    let target = variable("TARGET");
    let mut cargo = Command::new(variable("CARGO"));
    cargo.current_dir(root).args(["build", "--release", "--lib", "--package", package]);
    cargo.args(["--target", &target, "--target-dir"]).arg(&target_dir);
    for name in NOT_INHERITED {
        cargo.env_remove(name);
    }
    run(&mut cargo)?;
    Ok(target_dir.join(target).join("release"))
}

fn hash_contents(path: &Path, hasher: &mut impl Hasher) -> io::Result<()> {
    if !path.is_dir() {
        return fs::read(path).map(|contents| contents.hash(hasher));
    }
    let entries = fs::read_dir(path)?.map(|entry| Ok(entry?.path()));
    let mut paths = entries.collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    paths.iter().try_for_each(|path| hash_contents(path, hasher))
}
