//! What follows an install.

use crate::support::*;

#[test]
fn the_doctor_names_what_is_missing_and_what_it_is_for() {
    let project = Project::new().file("bin/git", "").env("PATH", "bin");
    std::fs::set_permissions(
        project.root.join("bin/git"),
        std::os::unix::fs::PermissionsExt::from_mode(0o755),
    )
    .unwrap();
    project
        .troth(&["doctor"])
        .exits(0)
        .says("✓ git")
        .says("codex is missing, and is needed only for agent steps")
        .says("`bubblewrap`");
    assert_eq!(
        each(&project.json(0, &["doctor"])["programs"], "path"),
        ["bin/git", "", "", "", ""]
    );
    std::fs::write(project.home.join("ledger.db"), "x".repeat(4096)).unwrap();
    project.troth(&["doctor"]).exits(1).says("file is not a database");
}

#[test]
fn bash_completes_commands_and_their_flags() {
    let script = r#"source <("$0" completions bash); COMP_WORDS=(troth "$@"); COMP_CWORD=$#; _troth troth "${@: -1}" ""; echo "${COMPREPLY[@]}""#;
    let complete = |words: &[&str]| {
        Ran::from(
            Project::new()
                .program("bash")
                .args(["-c", script, TROTH])
                .args(words)
                .output()
                .unwrap(),
        )
        .stdout
    };
    assert_eq!([complete(&["ans"]), complete(&["check", "--st"])], ["answer\n", "--strict\n"]);
}
