use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::scratch::{LASTORDERS, Ran, Scratch, target, wait_until};

/// The command in a process group of its own, as a shell starts it.
struct Job<'a>(Child, &'a Scratch);

impl<'a> Job<'a> {
    fn start(shop: &'a Scratch, line: &str) -> Self {
        Self::of(shop, shop.command(line))
    }

    fn of(shop: &'a Scratch, mut command: Command) -> Self {
        command.stdout(File::create(shop.path("stdout")).unwrap());
        command.stderr(File::create(shop.path("stderr")).unwrap());
        Self(command.process_group(0).spawn().unwrap(), shop)
    }

    fn press_ctrl_c(&self) {
        kill_process_group(Pid::from_child(&self.0), Signal::INT).unwrap();
    }

    fn finish(mut self) -> Ran {
        wait_until(|| self.0.try_wait().unwrap().is_some());
        Ran {
            status: self.0.wait().unwrap().code(),
            stdout: self.1.read("stdout"),
            stderr: self.1.read("stderr"),
        }
    }
}

/// Whether the live report of a search with this many runs to make has a failing one.
fn has_a_suspect(planned_runs: u64) -> bool {
    let entries = |folder| fs::read_dir(folder).into_iter().flatten().flatten();
    let files = entries(target().join("lastorders")).flat_map(|run| entries(run.path()));
    let mut reports = files.filter_map(|file| {
        serde_json::from_slice::<serde_json::Value>(&fs::read(file.path()).ok()?).ok()
    });
    reports.any(|report| report["planned_runs"] == planned_runs && report["suspects"] == 1)
}

#[test]
#[ignore = "builds the scratch project"]
fn ctrl_c_prints_what_was_found_so_far() {
    let shop = Scratch::new();
    let runs = 1_000_000_000 + u64::from(std::process::id());
    let job = Job::start(&shop, &format!("test racy --runs {runs}"));
    wait_until(|| has_a_suspect(runs));
    job.press_ctrl_c();
    let ran = job.finish().exits(130).says("task 4 spawned at");
    ran.says("1 shop racy").says("lastorders test: interrupted");
    assert!(
        shop.read("proptest-regressions/shop/shop.racy.txt")
            .contains("\nv3.")
    );
}

/// The user time of each process of the shop's test binary, in hundredths of a second.
fn ticks_of_tests(shop: &Scratch) -> Vec<u64> {
    let folder = fs::canonicalize(shop.path(".")).unwrap();
    let ticks = |process: fs::DirEntry| {
        let path = process.path();
        let program = fs::read_link(path.join("exe")).ok()?;
        let is_a_test = program.file_name()?.to_str()?.starts_with("shop-");
        (is_a_test && fs::read_link(path.join("cwd")).ok()? == folder).then_some(())?;
        let status = fs::read_to_string(path.join("stat")).ok()?;
        status.rsplit_once(") ")?.1.split(' ').nth(11)?.parse().ok()
    };
    let processes = fs::read_dir("/proc").unwrap().flatten();
    processes.filter_map(ticks).collect()
}

#[test]
#[ignore = "builds the scratch project"]
fn a_second_ctrl_c_ends_a_search_that_cannot_stop() {
    let shop = Scratch::new();
    let job = Job::start(&shop, "test deaf -- --ignored");
    // Only its run computes for this long.
    wait_until(|| ticks_of_tests(&shop).iter().any(|&ticks| ticks > 200));
    let is_alive = || !ticks_of_tests(&shop).is_empty();
    job.press_ctrl_c();
    wait_until(|| shop.read("stdout").contains("Ctrl-C again"));
    assert!(is_alive());
    // One that follows the first too closely is taken for its echo.
    wait_until(|| {
        job.press_ctrl_c();
        !is_alive()
    });
    job.finish().exits(130).says("incomplete 0 0 shop deaf");
}

#[test]
#[ignore = "builds tokio"]
fn ctrl_c_ends_a_hunt_with_its_findings_and_no_file_changed() {
    let project = Scratch::flakes();
    let before = project.files();
    let line = "hunt --workspace --test planted select_branch --time 1h --seed 1 --json";
    let job = Job::start(&project, line);
    wait_until(|| {
        project
            .read("stderr")
            .contains("Flaky flaky::select_branch")
    });
    job.press_ctrl_c();
    let ran = job.finish().exits(130).says("hunt: interrupted. 1 flaky");
    assert_eq!(ran.test("flaky::select_branch")["result"], "flaky");
    let mut after = project.files();
    after.retain(|path, _| !path.ends_with("stdout") && !path.ends_with("stderr"));
    assert_eq!(after, before);
}

/// GitHub runs a step as a script, and signals only the shell.
#[test]
fn the_manuals_job_hears_that_it_is_cancelled() {
    let manual = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/ci.md");
    let manual = fs::read_to_string(manual).unwrap();
    let mut steps = manual
        .lines()
        .filter_map(|line| line.split_once("lastorders test --workspace"));
    let (lead, _) = steps.next().unwrap();

    let project = Scratch::bare(".");
    let waits = r#"#[test] fn waits() {
        std::fs::write("begun", "yes").unwrap();
        std::thread::sleep(std::time::Duration::from_secs(60));
    }"#;
    project.write("src/lib.rs", waits);
    project.write(
        "step.sh",
        &format!("{lead}\"$1\" test --lib --junit junit.xml\n"),
    );
    let mut shell = project.program("bash");
    shell.args(["-e", "step.sh", LASTORDERS]);
    let job = Job::of(&project, shell);
    wait_until(|| project.read("begun") == "yes");
    kill_process(Pid::from_child(&job.0), Signal::INT).unwrap();
    job.finish().exits(130);
    assert!(project.read("junit.xml").contains("it was interrupted"));
}
