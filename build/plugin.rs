//! Generates the device and release tables, and tells the linker how to make a plug-in.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use super::providers;

pub fn build() -> Result<(), Box<dyn std::error::Error>> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let tables = providers::generate(&fs::read_to_string("providers.toml")?)?;
    fs::write(out.join("drivers.rs"), tables.drivers)?;
    fs::write(out.join("releases.rs"), tables.releases)?;

    let versions = out.join("versions.map");
    fs::write(&versions, "MLX4_1.0 { };\n")?;
    for argument in [
        &format!("--version-script={}", versions.display()),
        "-soname=libferrule.so",
        // Only the shared object registers itself; a Rust program that uses the builders does not.
        "-init=ferrule_on_load",
        // libibverbs has no way to unregister a driver.
        "-znodelete",
    ] {
        println!("cargo::rustc-cdylib-link-arg=-Xlinker");
        println!("cargo::rustc-cdylib-link-arg={argument}");
    }
    if env::var("CARGO_CFG_TARGET_ARCH")? != "x86_64" {
        use_lld()?;
    }
    Ok(())
}

/// GNU ld cannot combine our version script with rustc's own. The toolchain carries lld, but
/// chooses it by itself only on x86_64.
fn use_lld() -> Result<(), Box<dyn std::error::Error>> {
    let sysroot = Command::new(env::var("RUSTC")?).arg("--print=sysroot").output()?.stdout;
    let (sysroot, host) = (String::from_utf8(sysroot)?, env::var("HOST")?);
    println!("cargo::rustc-cdylib-link-arg=-B{}/lib/rustlib/{host}/bin/gcc-ld", sysroot.trim_end());
    println!("cargo::rustc-cdylib-link-arg=-fuse-ld=lld");
    Ok(())
}
