//! Makes the installed libibverbs look like a release that Ferrule does not know.

use std::fs;
use std::path::PathBuf;

use super::Fabric;

/// The hash that ELF keeps beside the name of a symbol version.
fn elf_hash(name: &str) -> [u8; 4] {
    let step = |hash: u32, byte| {
        let hash = (hash << 4) + u32::from(byte);
        (hash ^ (hash >> 24 & 0xf0)) & 0x0fff_ffff
    };
    name.bytes().fold(0, step).to_ne_bytes()
}

fn replace(image: &mut [u8], old: &[u8], new: &[u8]) {
    let places = (0..image.len()).filter(|&at| image[at..].starts_with(old)).collect::<Vec<_>>();
    assert!(!places.is_empty(), "{} is not in the library", old.escape_ascii());
    places.into_iter().for_each(|at| image[at..][..old.len()].copy_from_slice(new));
}

impl Fabric {
    /// Writes a libibverbs into the home. It has a public version renamed that nothing here uses,
    /// and looks for providers of the given private ABI, for which the stock ones get links.
    pub fn write_unknown_libibverbs(&self, private_abi: u32) {
        let path = self.case("loading", "print_the_path_of_libibverbs").passes().stdout;
        let path = PathBuf::from(path.trim());
        let (known, unknown) = ("IBVERBS_1.14", "IBVERBS_1.99");
        let mut image = fs::read(&path).unwrap();
        replace(&mut image, known.as_bytes(), unknown.as_bytes());
        replace(&mut image, &elf_hash(known), &elf_hash(unknown));
        replace(&mut image, b"-rdmav34.so", format!("-rdmav{private_abi}.so").as_bytes());
        fs::write(self.home().join("libibverbs.so.1"), image).unwrap();

        for provider in fs::read_dir(path.with_file_name("libibverbs")).unwrap() {
            let provider = provider.unwrap();
            let name = provider.file_name().into_string().unwrap();
            let link = self.home().join(name.replace("rdmav34", &format!("rdmav{private_abi}")));
            std::os::unix::fs::symlink(provider.path(), link).unwrap();
        }
    }
}
