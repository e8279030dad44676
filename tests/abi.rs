//! What the dynamic loader sees of the shared object.

use std::process::Command;

/// `readelf`'s report on the `libferrule.so` that Cargo built for this test.
fn readelf(option: &str) -> String {
    let library = std::env::current_exe().unwrap().with_file_name("libferrule.so");
    let output = Command::new("readelf").args(["--wide", option]).arg(library).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// The names, with their versions, of the dynamic symbols that are or are not defined.
fn symbols(are_defined: bool) -> Vec<String> {
    let table = readelf("--dyn-syms");
    let rows = table.lines().map(|line| Vec::from_iter(line.split_whitespace()));
    let mut names: Vec<String> = rows
        .filter_map(|row| match row[..] {
            [_, _, _, _, "GLOBAL", _, section, name, ..] if (section != "UND") == are_defined => {
                Some(name.to_owned())
            }
            _ => None,
        })
        .collect();
    names.sort();
    names
}

#[test]
fn it_exports_its_own_api_and_mlx4dv_under_its_version() {
    let expected = [
        "ferrule_is_context",
        "ferrule_last_reason",
        "ferrule_on_load",
        "ferrule_set_refusal_handler",
        "ferrule_version",
        "mlx4dv_create_qp@@MLX4_1.0",
        "mlx4dv_init_obj@@MLX4_1.0",
        "mlx4dv_query_device@@MLX4_1.0",
        "mlx4dv_set_context_attr@@MLX4_1.0",
    ];
    assert_eq!(symbols(true), expected);
}

#[test]
fn it_binds_nothing_of_libibverbs_at_link_time() {
    let imports = symbols(false);
    assert!(imports.iter().any(|name| name.starts_with("dlopen@")), "{imports:?}");
    assert!(
        !imports.iter().any(|name| name.contains("ibv_") || name.contains("verbs_")),
        "{imports:?}"
    );
}

#[test]
fn it_has_its_name_and_is_never_unloaded() {
    let dynamic = readelf("--dynamic");
    assert!(
        dynamic.contains("soname: [libferrule.so]") && dynamic.contains("NODELETE"),
        "{dynamic}"
    );
}
