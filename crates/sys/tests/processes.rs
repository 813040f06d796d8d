//! What a supervised process starts ends with it.

#![cfg(test)]

use std::{fs, path::Path, time::Duration};

use troth_sys::{
    Bounds, Halt, Stop,
    process::{Exit, Program, wait_until_vacant},
};
use troth_testkit::{eventually, is_alive};

fn shell(folder: &Path, script: &str) -> Program {
    Program::new("sh").args(["-c", script]).current_dir(folder).clone()
}

fn read(folder: &Path, name: &str) -> String {
    fs::read_to_string(folder.join(name)).unwrap_or_default()
}

/// Stops the script once it has printed something.
fn stopped(folder: &Path, script: &str, stop: fn(&Stop)) -> Exit {
    let request = Stop::default();
    let process = shell(folder, script).spawn().unwrap();
    process.finish(&[], &Bounds::until(vec![request.clone()]), |_, _| stop(&request)).unwrap()
}

#[test]
fn a_daemon_ends_with_its_step_however_it_hid() {
    for launcher in ["", "setsid", "timeout 600", "env -i setsid -f", "nohup setsid"] {
        let folder = tempfile::tempdir().unwrap();
        let script = format!(
            "({launcher} sh -c 'echo $$ > pid; exec sleep 600' &); until [ -s pid ]; do sleep 0.01; done; exit 3"
        );
        let process = shell(folder.path(), &script).spawn().unwrap();
        assert_eq!(
            process.finish(&[], &Bounds::until(Vec::new()), |_, _| {}).unwrap(),
            Exit::Code(3)
        );
        assert!(!is_alive(&read(folder.path(), "pid")), "{launcher}");
    }
}

#[test]
fn a_process_may_tidy_up_unless_the_stop_is_urgent() {
    let script =
        "trap 'sleep 0.2 && echo done > tidied; exit' TERM; echo up; while :; do sleep 0.05; done";
    for (stop, tidied) in [(Stop::request as fn(&Stop), "done\n"), (Stop::request_urgently, "")] {
        let folder = tempfile::tempdir().unwrap();
        assert_eq!(stopped(folder.path(), script, stop), Exit::Halted(Halt::Stopped));
        assert_eq!(read(folder.path(), "tidied"), tidied);
    }
}

#[test]
fn one_that_ignores_the_request_is_killed_and_occupies_its_folder_until_then() {
    let folder = tempfile::tempdir().unwrap();
    let mut stubborn =
        shell(folder.path(), "trap '' TERM; echo $$ > pid; while :; do sleep 1; done");
    let process = stubborn.occupying(folder.path()).spawn().unwrap();
    eventually("it starts", || read(folder.path(), "pid").ends_with('\n'));
    std::thread::spawn(move || drop(process));
    wait_until_vacant(folder.path()).unwrap();
    assert!(!is_alive(&read(folder.path(), "pid")));
}

#[test]
fn a_timeout_does_not_undo_a_process_that_had_ended() {
    let folder = tempfile::tempdir().unwrap();
    // The leftover speaks only once it is told to end, which is after the first process has.
    let script = r#"sh -c "trap 'echo bye; sleep 0.3; exit' TERM; touch up; while :; do sleep 0.05; done" 2>&- & until [ -e up ]; do sleep 0.01; done"#;
    assert_eq!(stopped(folder.path(), script, Stop::request), Exit::Code(0));
}

#[test]
fn a_script_that_kills_its_own_group_spares_the_keeper() {
    let bounds = Bounds::new(Duration::from_secs(600), Vec::new());
    let exit = shell(Path::new("/"), "kill -9 0").spawn().unwrap().finish(&[], &bounds, |_, _| {});
    assert_eq!(exit.unwrap(), Exit::Signal(9));
}

#[test]
fn a_program_that_cannot_start_gives_the_system_s_error() {
    let error = Program::new("no-such-program").spawn().err().unwrap();
    assert_eq!(error.kind(), std::io::ErrorKind::NotFound);
}

#[test]
fn one_with_a_respite_is_left_to_finish() {
    let folder = tempfile::tempdir().unwrap();
    let mut slow = shell(folder.path(), "sleep 0.3; echo whole > done");
    drop(slow.with_respite(Duration::from_secs(60)).spawn().unwrap());
    assert_eq!(read(folder.path(), "done"), "whole\n");
}
