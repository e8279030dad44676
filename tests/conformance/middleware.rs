//! libfabric, UCX, Open MPI and MPICH on our provider, under `--strict`. The card's counters show
//! that it carried the data.

use std::process::Command;

use crate::support::*;

/// UCX would wait a second for each message that `scripts/test-faults` has the card lose.
const UCX_TIMEOUT: (&str, &str) = ("UCX_RC_TIMEOUT", "20ms");

fn fabric() -> Fabric {
    Fabric::new(Card::ConnectX3, Provider::Ferrule)
}

/// What an installed tool says about itself.
fn output_of(program: &str, option: &str) -> String {
    let output = Command::new(program).arg(option).output().expect(program);
    String::from_utf8_lossy(&output.stdout).into_owned()
}

/// Asserts that at least `bytes` arrive through the card while `work` runs.
#[track_caller]
fn carries(fabric: &Fabric, bytes: u64, work: impl FnOnce()) {
    let observer = Observer::new(fabric);
    work();
    let carried = observer.counter("bytes_received");
    assert!(carried >= bytes, "the card carried {carried} bytes, not {bytes}");
}

#[test]
fn libfabric_ping_pong() {
    for endpoint in ["msg", "rdm", "dgram"] {
        let fabric = fabric();
        carries(&fabric, 2 * 20 * 2048, || {
            let lock = PollingLock::take();
            let port = lock.free_port();
            // On datagrams it posts all its receives on one buffer.
            let flags = ["--strict", "--allow", "overlapping-receives"];
            let job = fabric.job("fi_pingpong").flags(flags).args(["-p", "verbs", "-e", endpoint]);
            // On either provider, RxM loses the last message and hangs if it sees the peer's
            // disconnection before that completion. So it is told to look for those seldom.
            let job = job.env("FI_OFI_RXM_CM_PROGRESS_INTERVAL", "700000");
            let job = job.args(["-c", "-I", "20", "-S", "2048"]);
            let server = job.clone().args(["-B", &port.to_string()]).spawn();
            server.wait_until("the server to listen", || listens_on(port));
            job.args(["-P", &port.to_string(), "127.0.0.1"]).passes();
            server.wait().passed();
        });
    }
}

#[test]
fn ucx_perftest() {
    let tests = [
        ("rc_verbs", "am_lat", "bcopy", 2048),
        ("rc_verbs", "put_bw", "zcopy", 65536),
        ("rc_verbs", "get", "zcopy", 65536),
        ("ud_verbs", "am_lat", "bcopy", 2048),
    ];
    // Where it is built with MPI, it expects a launcher unless its input is a terminal.
    let has_mpi = output_of("ucx_perftest", "-h").contains("MPI mode");
    for (transport, test, layout, size) in tests {
        let fabric = fabric();
        let job = fabric.job("ucx_perftest").flags(["--strict"]).env(UCX_TIMEOUT.0, UCX_TIMEOUT.1);
        let job = job.args(["-d", "mlx4_0:1", "-x", transport, "-t", test]);
        let job = job.args(["-D", layout, "-s", &size.to_string(), "-n", "50", "-w", "5"]);
        let job = if has_mpi { job.args(["-P", "0"]) } else { job };
        carries(&fabric, 50 * size, || drop(job.pair_passes()));
    }
}

#[test]
fn open_mpi_job_of_four_ranks() {
    let settings = [
        ("OMPI_MCA_pml", "ucx"),
        ("OMPI_MCA_osc", "ucx"),
        ("OMPI_MCA_btl", "self"),
        // Open MPI takes UCX only for newer cards unless it is told to.
        ("OMPI_MCA_opal_common_ucx_tls", "any"),
        ("OMPI_MCA_opal_common_ucx_devices", "any"),
        ("OMPI_MCA_oob_tcp_if_include", "lo"),
    ];
    mpi_job("mpi_job", &["mpirun.openmpi", "--oversubscribe"], &settings);
}

#[test]
fn open_mpi_job_on_libfabric() {
    let mut settings = vec![
        ("OMPI_MCA_pml", "cm"),
        ("OMPI_MCA_mtl", "ofi"),
        ("OMPI_MCA_btl", "self"),
        ("OMPI_MCA_mtl_ofi_provider_include", "verbs;ofi_rxm"),
        ("OMPI_MCA_oob_tcp_if_include", "lo"),
    ];
    if output_of("ompi_info", "--parsable").contains("osc:pt2pt") {
        settings.push(("OMPI_MCA_osc", "pt2pt"));
    } else {
        settings.extend([
            ("OMPI_MCA_osc", "ucx"),
            ("OMPI_MCA_opal_common_ucx_tls", "any"),
            ("OMPI_MCA_opal_common_ucx_devices", "any"),
            // With Open MPI 5, the cache keeps registrations of memory that has been freed.
            ("FI_MR_CACHE_MAX_COUNT", "0"),
        ]);
    }
    mpi_job("mpi_job", &["mpirun.openmpi", "--oversubscribe"], &settings);
}

#[test]
fn mpich_job_of_four_ranks() {
    mpi_job("mpich_job", &["mpirun.mpich", "-hosts", "localhost"], &[("MPIR_CVAR_NOLOCAL", "1")]);
}

fn mpi_job(program: &str, launcher: &[&str], settings: &[(&str, &str)]) {
    /// Each rank sends, puts and gets an array of this size.
    const ARRAY_BYTES: u64 = 512 * 1024;
    const UCX: [(&str, &str); 3] =
        [("UCX_TLS", "rc_verbs,ud_verbs,self"), ("UCX_NET_DEVICES", "mlx4_0:1"), UCX_TIMEOUT];
    let fabric = fabric();
    // In `MPI_Finalize`, UCX may still be flushing to a rank that has already destroyed its QPs.
    let job = fabric.case(program, "check_results").flags(["--strict", "--allow", "peer-gone"]);
    let job = job.under(["-n", "4"]).under(launcher);
    let job = settings.iter().chain(&UCX).fold(job, |job, (name, value)| job.env(name, value));
    carries(&fabric, 4 * 3 * ARRAY_BYTES, || {
        let _lock = PollingLock::take();
        let output = job.passes();

        assert_eq!(output.stdout.matches("of 4 is right").count(), 4, "{output}");
    });
}
