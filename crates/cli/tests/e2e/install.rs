//! `ferrule install` and `uninstall`, on staging roots.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use crate::support::*;

/// What Debian's packages put there.
pub const STOCK_SYSTEM: &str =
    "mkdir -p root/etc/ld.so.conf.d root/etc/libibverbs.d root/usr/local/lib
    cd root/etc/libibverbs.d
    for name in mlx4 mlx5 mthca; do echo \"driver $name\" > $name.driver; done";

/// Lays the staging root over the system's folders in a private mount namespace, and runs "$@".
const OVERLAY: &str = "
    mkdir -p root/var
    cp -r /etc/ld.so.conf /etc/ld.so.conf.d root/etc
    for folder in etc usr/local var; do mount --bind root/$folder /$folder; done
    ldconfig -X
    exec \"$@\"";

/// Each entry's mode, and its contents or its link's target.
type Contents = BTreeMap<PathBuf, (u32, Vec<u8>)>;

pub struct Staging(pub Fabric);

impl Staging {
    pub fn new(card: Card, script: &str) -> Self {
        let staging = Self(Fabric::new(card, Provider::Stock));
        staging.shell("mkdir root");
        staging.shell(script);
        staging
    }

    pub fn stock() -> Self {
        Self::new(Card::ConnectX3, STOCK_SYSTEM)
    }

    pub fn shell(&self, script: &str) {
        self.0.plain("sh").args(["-ec", script]).passes();
    }

    pub fn tool(&self, words: &[&str]) -> Job<'_> {
        self.0.plain(self.0.ferrule()).args(words).args(["--root", "root"])
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.0.home().join("root").join(path)
    }

    pub fn contents(&self) -> Contents {
        let (mut found, mut pending) = (BTreeMap::new(), vec![self.path("")]);
        while let Some(path) = pending.pop() {
            let metadata = path.symlink_metadata().unwrap();
            let mut bytes = Vec::new();
            if metadata.is_dir() {
                pending.extend(fs::read_dir(&path).unwrap().map(|entry| entry.unwrap().path()));
            } else if metadata.is_symlink() {
                bytes = fs::read_link(&path).unwrap().into_os_string().into_encoded_bytes();
            } else {
                bytes = fs::read(&path).unwrap();
            }
            found.insert(path, (metadata.mode(), bytes));
        }
        found
    }

    #[track_caller]
    pub fn expect(&self, expected: &Contents, when: &str) {
        let found = self.contents();
        let paths = found.keys().chain(expected.keys());
        let differing = Vec::from_iter(paths.filter(|&path| found.get(path) != expected.get(path)));
        assert!(differing.is_empty(), "{when}: {differing:?}");
    }

    #[track_caller]
    fn refuses(&self, words: &[&str], cause: &str) {
        let before = self.contents();
        self.tool(words).run().exited_with(1).stderr_has(cause);
        assert!(self.contents() == before, "a refused {words:?} changed the root");
    }

    /// A command that sees the staging root as its system, and has no more rights over the real one.
    pub fn inside(&self, words: &[&str]) -> Job<'_> {
        self.0.ferrule();
        let overlay = ["--map-root-user", "--mount", "sh", "-ec", OVERLAY, "sh"];
        self.0.plain("unshare").args(overlay).args(words)
    }

    /// Runs a program on the software card, and leaves the choice of provider to the staged system.
    pub fn choice(&self, expected: Provider, words: &[&str]) -> Output {
        self.inside(&["./ferrule", "run", "--card", self.0.card.name(), "--provider", "stock"])
            .args(["--", "env", "-u", "RDMAV_DRIVERS"])
            .args(words)
            .preload("witness")
            .served_by(Some(expected))
            .passes()
    }
}

#[test]
fn uninstall_leaves_the_root_as_it_was() {
    let odd = "mkdir -p root/etc/libibverbs.d root/etc/site; cd root/etc/libibverbs.d
        printf '# ours\\n  driver mlx4' > mlx4.driver; chmod 664 mlx4.driver
        echo driver mthca > ../site/mthca; ln -s ../site/mthca mthca.driver";
    for system in ["", STOCK_SYSTEM, odd] {
        let staging = Staging::new(Card::ConnectX3, system);
        let before = staging.contents();
        staging.tool(&["install"]).passes();
        assert!(staging.path("usr/local/lib/ferrule/libferrule-rdmav34.so").exists());
        staging.tool(&["uninstall"]).passes();
        assert!(staging.contents() == before, "{:?}", staging.contents().keys());
        staging.tool(&["uninstall"]).passes().stdout_has("Not installed");
    }
}

#[test]
fn installing_again_changes_nothing_but_mends_damage() {
    let staging = Staging::stock();
    staging.tool(&["install", "--prefix", "/opt/rdma/"]).passes();
    let installed = staging.contents();
    staging.tool(&["install"]).passes().stdout_has("Already installed");
    staging.shell("echo driver mlx4 > root/etc/libibverbs.d/mlx4.driver; rm root/opt/*/*/*/*34.so");
    staging.tool(&["install"]).passes();
    assert!(staging.contents() == installed);
    staging.refuses(&["install", "--prefix", "/usr"], "already installed in /opt/rdma/lib/ferrule");
}

#[test]
fn a_lost_or_damaged_record_stops_neither_command() {
    let system = format!("mkdir -p root/opt/lib root/var/lib; {STOCK_SYSTEM}");
    for harm in ["rm", ": >"] {
        for actions in [&["uninstall"][..], &["install", "uninstall"]] {
            let staging = Staging::new(Card::ConnectX3, &system);
            let before = staging.contents();
            staging.tool(&["install", "--prefix", "/opt"]).passes();
            staging.shell(&format!("{harm} root/var/lib/ferrule/installed.json"));
            actions.iter().for_each(|action| _ = staging.tool(&[action]).passes());
            assert!(staging.contents() == before, "{:?}", staging.contents().keys());
        }
    }
}

#[test]
fn a_dry_run_names_the_changes_and_makes_none() {
    let staging = Staging::stock();
    for action in ["install", "uninstall"] {
        let before = staging.contents();
        let planned = staging.tool(&[action, "--dry-run"]).passes().stdout_has("mlx4.driver");
        assert!(staging.contents() == before);
        let done = staging.tool(&[action]).passes();
        assert_eq!(planned.stdout.replace("would ", "").replace(", if empty,", ""), done.stdout);
    }
}

#[test]
fn uninstall_keeps_what_others_added() {
    let staging = Staging::stock();
    staging.tool(&["install"]).passes();
    staging.shell("echo '# note' >> root/etc/libibverbs.d/mlx4.driver; touch root/var/lib/other");
    staging.tool(&["uninstall"]).passes();
    let config = fs::read_to_string(staging.path("etc/libibverbs.d/mlx4.driver")).unwrap();
    assert_eq!(config, "driver mlx4\n# note\n");
    assert!(staging.path("var/lib/other").exists());
}

#[test]
fn a_strict_umask_does_not_hide_the_provider_from_users() {
    let staging = Staging::stock();
    staging.0.ferrule();
    staging.shell("umask 077; ./ferrule install --root root");
    for (path, (mode, _)) in staging.contents() {
        assert!(mode & 0o004 != 0, "{} has mode {mode:o}", path.display());
    }
}

#[test]
fn bad_input_is_refused_before_any_change() {
    let staging = Staging::stock();
    for prefix in ["opt", "/my files", "/opt/../..", "/opt\ndriver x"] {
        staging.refuses(&["install", "--prefix", prefix], "--prefix must be");
    }
    staging.shell("echo /mine > root/etc/ld.so.conf.d/00-ferrule.conf");
    staging.refuses(&["install"], "00-ferrule.conf is in the way");

    Staging::new(Card::ConnectX3, "mkdir outside; ln -s ../outside root/usr")
        .refuses(&["install"], "leads out of");
    for link in ["etc/libibverbs.d/mlx4.driver", "usr"] {
        let script = format!("mkdir -p root/etc/libibverbs.d root/image; ln -s /image root/{link}");
        Staging::new(Card::ConnectX3, &script).refuses(&["install"], "leads out of");
    }
    Staging::new(Card::ConnectX3, "chmod 555 root").refuses(&["install"], "run this as root");
}

#[test]
fn the_system_picks_ours_in_any_directory_order_until_uninstalled() {
    for card in [Card::ConnectX3, Card::Tavor] {
        let staging = Staging::new(card, STOCK_SYSTEM);
        staging.tool(&["install"]).passes();
        staging.choice(Provider::Ferrule, &["ibv_devinfo"]).stderr_is_empty();
        // As good as our own file being read last.
        staging.shell("rm root/etc/libibverbs.d/ferrule.driver");
        staging.choice(Provider::Ferrule, &["ibv_devinfo"]).stderr_is_empty();
        staging.tool(&["uninstall"]).passes();
        staging.choice(Provider::Stock, &["ibv_devinfo"]).stderr_is_empty();
    }
}

/// A program that is linked against libmlx4, and one that loads it late.
const MLX4DV_USERS: [(&str, &str); 2] = [
    ("install_linked", "mlx4dv_is_ours"),
    ("loading", "late_loaded_mlx4dv_belongs_to_the_provider"),
];

#[test]
fn programs_that_use_libmlx4_get_ours() {
    let staging = Staging::stock();
    staging.tool(&["install"]).passes();
    for (name, case) in MLX4DV_USERS {
        staging.0.stage(program(name));
        staging.choice(Provider::Ferrule, &[&format!("./{name}"), case]).stderr_is_empty();
    }
}

#[test]
fn a_running_system_gets_its_loader_cache_renewed() {
    let script = "./ferrule install; ldconfig -p | grep -m1 libmlx4.so.1 | grep /lib/ferrule/
        ./ferrule uninstall; ! ldconfig -p | grep ferrule";
    let staging = Staging::stock();
    staging.inside(&["sh", "-ec", script]).passes().stdout_has("from now on use the stock");
}

#[test]
fn doctor_notices_a_configuration_file_put_back() {
    let staging = Staging::stock();
    let doctor = || staging.inside(&["./ferrule", "run", "--", "./ferrule", "doctor"]).run();
    staging.tool(&["install"]).passes();
    doctor().passed().stdout_has("installed    /usr/local/lib/ferrule");
    staging.shell("echo driver mlx4 > root/etc/libibverbs.d/mlx4.driver");
    doctor().exited_with(1).stdout_has("fix:       sudo /").stdout_has("/ferrule install");
}

#[test]
fn stock_can_still_be_asked_for_even_by_a_program_that_uses_libmlx4() {
    let staging = Staging::stock();
    staging.tool(&["install"]).passes();
    staging.0.stage(program("direct"));
    let ways: [&[&str]; 3] = [
        &["FERRULE_PROVIDER=stock"],
        &["HOME=/nowhere", "./ferrule", "try", "--provider", "stock"],
        &["./ferrule", "try", "./ferrule", "try", "--provider", "stock"],
    ];
    let programs: [&[&str]; 3] = [
        &["ibv_devinfo"],
        &["./direct", "program_drives_the_rings_itself"],
        &["./direct", "buffer_allocators"],
    ];
    for (way, program) in ways.iter().flat_map(|way| programs.map(|program| (way, program))) {
        staging.choice(Provider::Stock, &[way, program].concat()).stderr_is_empty();
    }
    staging.choice(Provider::Stock, &["./ferrule", "run", "--provider", "stock", "ibv_devinfo"]);
    staging
        .choice(Provider::Ferrule, &["FERRULE_PROVIDER=stock", "./ferrule", "try", "ibv_devinfo"]);
}

#[test]
fn doctor_knows_that_stock_was_asked_for() {
    let staging = Staging::stock();
    staging.tool(&["install"]).passes();
    let words = ["./ferrule", "run", "env", "-u", "RDMAV_DRIVERS", "FERRULE_PROVIDER=Stock"];
    let report = staging.inside(&words).args(["./ferrule", "doctor"]).passes();
    report.stdout_has("FERRULE_PROVIDER=stock leaves").stdout_has("served by the stock provider");
}
