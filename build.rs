//! The provider needs generated tables and link arguments. The builders alone need nothing.

#[cfg(feature = "provider")]
#[path = "build/plugin.rs"]
mod plugin;
#[cfg(feature = "provider")]
#[path = "build/providers.rs"]
mod providers;

fn main() {
    println!("cargo::rerun-if-changed=providers.toml");
    #[cfg(feature = "provider")]
    if let Err(error) = plugin::build() {
        println!("cargo::error={error}");
    }
}
