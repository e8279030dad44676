//! Each module of `src` imports only those that `lib.rs` declares before it, and neither family
//! imports the other.

use std::fs;
use std::path::{Path, PathBuf};

const FAMILIES: [&str; 2] = ["mlx4", "mthca"];

fn source() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

fn layers() -> Vec<String> {
    let root = fs::read_to_string(source().join("lib.rs")).unwrap();
    let declared = |line: &str| {
        Some(line.trim_start_matches("pub ").strip_prefix("mod ")?.strip_suffix(';')?.to_owned())
    };
    root.lines().filter_map(declared).collect()
}

fn files_in(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files_in(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

/// The first name of each path in `code` that starts at the crate's root. From a module that lies
/// `depth` below the root, that many `super`s lead there too.
fn imports(code: &str, depth: usize) -> Vec<String> {
    let code: String = code.lines().map(|line| line.split("//").next().unwrap()).collect();
    let code = code.replace(&"super::".repeat(depth), "crate::");
    let name = |path: &str| -> String {
        path.trim_start().chars().take_while(|&c| c.is_alphanumeric() || c == '_').collect()
    };
    let mut names = Vec::new();
    for path in code.split("crate::").skip(1) {
        let mut nesting = 0;
        names.extend(Some(name(path)).filter(|name| !name.is_empty()));
        for (at, character) in path.char_indices() {
            nesting += i32::from(character == '{') - i32::from(character == '}');
            match (nesting, character) {
                (0, _) => break,
                (1, '{' | ',') => names.push(name(&path[at + 1..])),
                _ => {}
            }
        }
    }
    names
}

/// What `layer` may not import, among `names`.
fn forbidden(layer: &str, mut names: Vec<String>) -> Vec<String> {
    let layers = layers();
    let rank = |name: &str| layers.iter().position(|layer| layer == name);
    let is_family = |name: &str| FAMILIES.contains(&name);
    names.retain(|name| {
        // What is no layer is a re-export of the root's, which would hide where it comes from.
        let points_up = !name.is_empty() && rank(name).is_none_or(|to| Some(to) > rank(layer));
        points_up || name != layer && is_family(name) && is_family(layer)
    });
    names
}

#[test]
fn no_import_points_up_a_layer_or_to_the_other_family() {
    let (mut faults, mut count) = (Vec::new(), 0);
    for file in files_in(&source()) {
        let module = file.strip_prefix(source()).unwrap().with_extension("");
        let path: Vec<_> = module.iter().map(|part| part.to_str().unwrap()).collect();
        if path == ["lib"] {
            continue;
        }
        let text = fs::read_to_string(&file).unwrap();
        // A file's own tests lie one module deeper.
        let (code, tests) = text.split_once("\nmod tests {").unwrap_or((&text, ""));
        let depth = path.iter().filter(|&&part| part != "mod").count();
        let names = [imports(code, depth), imports(tests, depth + 1)].concat();
        count += names.len();
        let wrong = forbidden(path[0], names);
        faults.extend(wrong.iter().map(|name| format!("{} imports {name}", module.display())));
    }
    assert!(count > 100, "only {count} imports were found");
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn each_way_of_writing_a_wrong_import_is_caught() {
    for (layer, code, wrong) in [
        ("wqe", "use crate::queue::Pass;", "queue"),
        ("wqe", "use crate::{endian::{Be32, Be64}, ibv};", "ibv"),
        ("queue", "fn f() { super::super::provider::install() }", "provider"),
        ("mthca", "use crate::mlx4::wqe;", "mlx4"),
        ("mem", "use crate::Error;", "Error"),
    ] {
        assert_eq!(forbidden(layer, imports(code, 2)), [wrong], "{code}");
    }
}
