//! Generated lines in real bash, where each stand-in program logs that it ran.

use std::{
    collections::BTreeSet,
    fs,
    os::unix::fs::PermissionsExt,
    process::{Command, Stdio},
};

use fastrand::Rng;

const PROGRAMS: usize = 40;

/// `§` is a line, `¶` a simple command, `Þ` a program, `¤` an argument, and `¬` a line in single quotes.
const LINES: &[&str] = &[
    "§; §",
    "§ && §",
    "§ || §",
    "¶ | ¶",
    "§\n§",
    "( § )",
    "(§)",
    "{ §; }",
    "! ¶",
    "time ¶",
    "{ §; } & wait",
    "if §; then §; else §; fi",
    "for i in 1; do §; done",
    "while §; do break; done",
    "case x in x) §;; esac",
    "f() { §; }; f",
    "v=$(§)",
    "v=(¤ ¤)",
    "[[ -n ¤ ]]",
    "(( ¤ ))",
    "cat <<E\n ¤ $(¶)\nE\n¶",
    "cat <<< ¤",
    "¶ > out ¤",
    "cat <(¶; echo)",
    "sh -c ¬",
    "bash -ec ¬",
    "bash <<< ¬",
    "( trap ¬ EXIT )",
    "flock -s lock -c ¬",
    "¶ # ¶\n¶",
];
const HIDDEN_LINES: &[&str] = &[
    "eval ¬",
    "echo ¬ | sh",
    "v=Þ; $v",
    "$(echo Þ)",
    "{Þ,x}",
    "echo Þ | xargs env",
    "echo Þ | xargs -I@ sh -c @",
    "v='a[$(Þ)]'; echo $((v))",
    "v='$(Þ)'; echo ${v@P}",
    ". <(echo ¬)",
    "env -S ¬",
    "v='-exec Þ ;'; find lock $v",
    "sh -c '[[ x || Þ ]]'",
    "sh -c ': &>out Þ'",
    "v=$(case x in x) Þ;; esac)",
    "echo $((Þ) )",
    "coproc Þ x; wait",
];
const COMMANDS: &[&str] = &[
    "Þ",
    "Þ",
    "Þ ¤",
    "Þ ¤ ¤",
    "env ¶",
    "env -u A B=1 ¶",
    "timeout -s KILL 9 ¶",
    "nice -n 1 ¶",
    "nohup ¶",
    "stdbuf -o L ¶",
    "setsid -w ¶",
    "xargs -n 1 ¶",
    "flock -s lock ¶",
    "find lock -exec Þ {} \\;",
];
const ARGUMENTS: &[&str] = &[
    "x",
    "'a b'",
    "\"$(§)\"",
    "$(¶)",
    "`Þ`",
    "\"`Þ x`\"",
    "${u:-$(¶)}",
    "\"${u:-'$(Þ)'}\"",
    "${HOME#$(Þ)}",
    "$((1 + 0$(Þ)))",
    "'$(Þ)'",
    "\\$x",
    "\"\\\"\"",
    "a#b",
    "\"${HOME/x/`Þ`}\"",
    "$[0$(Þ)]",
    "$\"$(Þ)\"",
];
/// Dropped at any place into some lines, where they change how the rest is read.
const NOISE: &[&str] =
    &["'", "\"", "\\", "\\\n", "`", "(", ")", "$", "#", ";", "\n", " ", "{", "}", "\\\\"];

struct Writer {
    rng: Rng,
    programs: usize,
}

impl Writer {
    fn pick(&mut self, forms: &[&'static str]) -> &'static str {
        forms[self.rng.usize(..forms.len())]
    }

    fn fill(&mut self, form: &str, depth: usize) -> String {
        let fill = |mark| {
            let inner = match mark {
                'Þ' => return self.program(),
                '¬' => return format!("'{}'", self.fill("§", depth).replace('\'', r"'\''")),
                '§' | '¶' if depth == 0 => "Þ",
                '¤' if depth == 0 => "x",
                '§' => match self.rng.u8(..20) {
                    0 => self.pick(HIDDEN_LINES),
                    1..7 => self.pick(COMMANDS),
                    _ => self.pick(LINES),
                },
                '¶' => self.pick(COMMANDS),
                '¤' => self.pick(ARGUMENTS),
                other => return other.to_string(),
            };
            self.fill(inner, depth.saturating_sub(1))
        };
        form.chars().map(fill).collect()
    }

    fn program(&mut self) -> String {
        self.programs += 1;
        let spelling = self.pick(&["p#", "p#", "p#", "p#", "\\p#", "p\"#\"", "'p'#", "./bin/p#"]);
        spelling.replace('#', &(self.programs % PROGRAMS).to_string())
    }
}

#[test]
fn every_program_that_ran_was_found_or_the_line_is_opaque() {
    let folder = tempfile::tempdir().unwrap();
    let (bin, log) = (folder.path().join("bin"), folder.path().join("log"));
    fs::create_dir(&bin).unwrap();
    fs::write(folder.path().join("lock"), "").unwrap();
    for number in 0..PROGRAMS {
        let path = bin.join(format!("p{number}"));
        fs::write(
            &path,
            format!(
                "#!/bin/sh\necho p{number} >> \"$LOG\"\nexit {}\n",
                usize::from(number % 5 == 0)
            ),
        )
        .unwrap();
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    }
    let count = std::env::var("TROTH_TEST_LINES").map_or(600, |count| count.parse().unwrap());
    let (mut clear, mut ran_in_all, mut missed) = (0, 0, Vec::new());
    for seed in 0..count {
        let mut writer = Writer { rng: Rng::with_seed(seed), programs: 0 };
        let mut line = writer.fill("§\n§", 4);
        for _ in 0..writer.rng.usize(..6).saturating_sub(3) {
            line.insert_str(writer.rng.usize(..=line.len()), writer.pick(NOISE));
        }
        let read = troth_shell::read(&line);
        if read.is_opaque() {
            continue;
        }
        fs::write(&log, "").unwrap();
        let mut bash = Command::new("timeout");
        bash.args(["2", "bash", "-c", &line]).current_dir(&folder).env_clear().env("LOG", &log);
        bash.env("HOME", folder.path()).env("PATH", format!("{}:/usr/bin:/bin", bin.display()));
        bash.stdin(Stdio::null()).output().unwrap();
        let found: BTreeSet<_> = read.commands.iter().map(|command| command.name()).collect();
        let ran = fs::read_to_string(&log).unwrap();
        missed.extend(
            ran.lines().find(|name| !found.contains(name)).map(|name| format!("{name} in: {line}")),
        );

        (clear, ran_in_all) = (clear + 1, ran_in_all + ran.lines().count() as u64);
    }
    println!("{clear} of {count} lines were not opaque, and ran {ran_in_all} programs");
    assert!(missed.is_empty(), "{} lines:\n{}", missed.len(), missed.join("\n\n"));
    assert!(clear > count / 3 && ran_in_all > count, "{clear} lines ran {ran_in_all} programs");
}
