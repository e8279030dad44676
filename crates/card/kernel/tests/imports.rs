//! The crate's modules form layers, and no files import each other in a circle.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

const LIB: &str = include_str!("../src/lib.rs");

/// The code of each module, such as `cm/id`, without its comments and unit tests.
fn modules() -> BTreeMap<String, String> {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let (mut modules, mut paths) = (BTreeMap::new(), vec![src.clone()]);
    while let Some(path) = paths.pop() {
        if path.is_dir() {
            paths.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
            continue;
        }
        let text = fs::read_to_string(&path).unwrap();
        let lines = text.lines().take_while(|&line| line != "#[cfg(test)]");
        let code = lines.filter(|line| !line.trim_start().starts_with("//")).collect();
        let name = path.strip_prefix(&src).unwrap().to_str().unwrap();
        modules.insert(name.trim_end_matches(".rs").trim_end_matches("/mod").to_owned(), code);
    }
    modules.remove("lib");
    modules
}

/// The names that follow `prefix` in paths, as in `crate::a::B` or `crate::{a, b::C}`.
fn names_after<'a>(prefix: &'a str, code: &'a str) -> impl Iterator<Item = &'a str> {
    let first_word = |text: &'a str| {
        text.trim().split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap()
    };
    code.split(prefix).skip(1).flat_map(move |rest| match rest.strip_prefix('{') {
        Some(list) => list.split(';').next().unwrap().split(',').map(first_word).collect(),
        None => vec![first_word(rest)],
    })
}

#[test]
fn each_module_imports_only_those_before_it_in_the_table_of_layers() {
    let rows = LIB.lines().filter_map(|line| line.strip_prefix("//! | `")?.split('|').next());
    let layers: Vec<_> =
        rows.flat_map(|row| row.split(',')).map(|name| name.trim_matches([' ', '`'])).collect();
    let rank = |name| layers.iter().position(|&layer| layer == name);
    let modules = modules();
    assert!(names_after("crate::", &modules["kernel"]).any(|name| name == "uverbs"));
    for (module, code) in &modules {
        let own = rank(module.split('/').next().unwrap());
        assert!(own.is_some(), "the table in lib.rs lacks {module}");
        for name in names_after("crate::", code) {
            assert!(rank(name).is_some() && rank(name) <= own, "{module} imports crate::{name}");
        }
    }
}

#[test]
fn the_files_of_a_folder_form_no_circle() {
    let modules = modules();
    let mut imports: BTreeMap<&str, BTreeSet<String>> = BTreeMap::new();
    for (module, code) in &modules {
        let Some((folder, _)) = module.split_once('/') else { continue };
        let by_full_path = format!("crate::{folder}::");
        let names = names_after("super::", code).chain(names_after(&by_full_path, code));
        imports.insert(module, names.map(|name| format!("{folder}/{name}")).collect());
    }
    assert!(imports["cm/manager"].contains("cm/id"));
    // A name that is no sibling's comes from mod.rs, which imports every file. It stays to the end too.
    while let Some(leaf) = imports.iter().find(|(_, needs)| needs.is_empty()).map(|(&leaf, _)| leaf)
    {
        imports.remove(leaf);
        imports.values_mut().for_each(|needs| needs.retain(|need| need != leaf));
    }
    assert!(imports.is_empty(), "these lie in a circle, or import one: {imports:#?}");
}
