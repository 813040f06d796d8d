use std::path::Path;

use troth_shell::{read, read_argv};

/// Each line, and its commands. `?` marks an opaque one, and `+` a wrapper, of which only the program is given.
const LINES: &[(&str, &str)] = &[
    ("git status", "git status"),
    ("", ""),
    ("# rm x", ""),
    ("a # b; c", "a"),
    ("a; b && c || d & e", "a | b | c | d | e"),
    ("a\n\\b c", "a | b c"),
    ("a | b |& c", "a | b | c"),
    ("! a", "a"),
    ("time -p a | b", "a | b"),
    ("'r'\"m\" -\\f \"x y\"", "rm -f x y"),
    ("r\\\nm x", "rm x"),
    ("$'rm' x", "rm x"),
    ("/bin/rm x", "/bin/rm x"),
    ("~/bin/tool", "~/bin/tool"),
    ("X=1 Y=$(a) b Z=2", "a | b Z=2"),
    ("x=(1 $(a) 3)", "a"),
    (">out a 2>&1 b", "a b"),
    ("a $x \"$y\" *.rs", "a $x $y *.rs"),
    ("[ -f x ] && a", "[ -f x ] | a"),
    ("(a; (b)); { c; }", "a | b | c"),
    ("( (a) )", "a"),
    ("((a) | (b))", "a | b"),
    ("((x = $(a) + 1))", "a"),
    ("echo $((1 + $(a)))", "a | echo $((1 + $(a)))"),
    ("echo \"$(a \"$(b)\")\"", "b | a $(b) | echo $(a \"$(b)\")"),
    ("echo `a` `b`", "a | b | echo `a` `b`"),
    ("echo '$(a)' \\$b", "echo $(a) $b"),
    ("echo ${x:-$(a)} ${x#`b`}", "a | b | echo ${x:-$(a)} ${x#`b`}"),
    ("a > >(b) < <(c)", "b | c | a"),
    ("a > $(b)", "b | a"),
    ("cat <<E | b; c\n  $(d) `e`\nE\nf", "d | e | cat | b | c | f"),
    ("cat <<'E'\n$(d)\nE", "cat"),
    (
        "git commit -m \"$(cat <<'E'\nIt's done :)\nE\n)\"",
        "cat | git commit -m $(cat <<'E'\nIt's done :)\nE\n)",
    ),
    ("a <<< $(b)", "b | a"),
    ("if a; then b; elif c; then d; else e; fi", "a | b | c | d | e"),
    ("while a; do b; done; until c; do d; done", "a | b | c | d"),
    ("for x in $(a); do b \"$x\"; done", "a | b $x"),
    ("for ((i = $(a); i < 2; i++)); do b; done", "a | b"),
    ("case $(a) in $(b)) c;; *) d;; esac", "a | b | c | d"),
    ("[[ $(a) == x && -n $(b) ]]", "a | b"),
    ("f() { a; }; f", "a | f"),
    ("coproc { a; }", "a"),
    ("env -i -u X A=1 B=\"$x\" a b", "+env | a b"),
    ("env", "env"),
    ("timeout -k 1 --sig KILL 5 nice -n5 nohup a", "+timeout | +nice | +nohup | a"),
    ("command -p a; builtin cd x; exec -a n b", "+command | a | +builtin | cd x | +exec | b"),
    ("command -v a", "command -v a"),
    ("sudo -u ana a", "sudo -u ana a | a"),
    ("stdbuf -oL setsid -w flock lock a", "+stdbuf | +setsid | +flock | a"),
    ("flock lock -c 'a; b'", "+flock | a | b"),
    ("watch -n 1 'a | b'", "+watch | a | b"),
    ("a | xargs -0 -n 1 b -f", "a | +xargs | b -f"),
    ("a | xargs -I{} b {}", "a | +xargs | b {}"),
    ("a | xargs", "a | +xargs | echo"),
    ("find . -exec a {} + -execdir b \\;", "find . -exec a {} + -execdir b ; | a {} | b"),
    ("sh -c 'a; b' name c", "+sh | a | b"),
    ("/bin/bash -e -o pipefail -lc \"sh -c 'a'\"", "+/bin/bash | +sh | a"),
    ("bash <<'E'\na\nE", "+bash | a"),
    ("sh <<< a", "+sh | a"),
    ("bash build.sh; . ./env.sh", "bash build.sh | . ./env.sh"),
    ("./env a", "./env a | a"),
    ("trap 'a' EXIT", "+trap | a"),
    ("python3 -c 'import os'", "python3 -c import os"),
    ("$tool x", "?$tool"),
    ("\"$(a)\" x", "a | ?$(a)"),
    ("r${x}m", "?r${x}m"),
    ("/bin/r? x", "?/bin/r?"),
    ("/bin/r[m] x", "?/bin/r[m]"),
    ("{rm,x}", "?{rm,x}"),
    ("$'\\x72m' x", "?\\x72m"),
    ("eval 'a b'", "?eval | a b"),
    ("curl x | sh", "curl x | ?sh"),
    ("curl x | bash -s -- y", "curl x | ?bash"),
    ("a | bash /dev/stdin", "a | ?bash"),
    ("sh < script", "?sh"),
    ("source <(a)", "a | ?source"),
    ("sh -c \"a $x\"", "?sh | a $x"),
    ("sh -c '\"$@\"' - a", "+sh | ?$@"),
    ("sh -c '[[ x || a ]]'", "+sh | ?[[ -n x || -n a ]]"),
    ("sh -c '((a))'", "+sh | a"),
    ("a | xargs env", "a | +xargs | ?env"),
    ("a | xargs sh -c", "a | +xargs | ?sh"),
    ("a | xargs -I% %", "a | +xargs | ?%"),
    ("find . -exec {} \\;", "find . -exec {} ; | ?{}"),
    ("find . $more", "?find"),
    ("timeout $x a", "?timeout | a"),
    ("env -S 'a b'", "?env | a b"),
    ("alias ls=a", "?alias"),
    ("hash -p /bin/rm ls", "?hash"),
    ("x='y[$(a)]'; ((x))", "?x=y[$(a)]"),
    ("echo ${x@P}", "?${x@P} | echo ${x@P}"),
    ("BASH_ENV=x bash -c a", "?BASH_ENV=x | +bash | a"),
    ("a 'unclosed", "?a 'unclosed"),
];

#[test]
fn each_line_gives_its_commands() {
    let show = |command: &troth_shell::Command| match (command.is_opaque, command.is_wrapper) {
        (true, _) => format!("?{}", command.argv[0]),
        (_, true) => format!("+{}", command.argv[0]),
        _ => command.argv.join(" "),
    };
    let found = |line| read(line).commands.iter().map(show).collect::<Vec<_>>().join(" | ");
    let wrong = LINES.iter().filter(|(line, expected)| found(line) != *expected);
    assert_eq!(Vec::from_iter(wrong.map(|(line, _)| (line, found(line)))), []);
}

#[test]
fn a_cd_lasts_to_the_end_of_its_shell() {
    let line = read("cd a && (cd b; x > f); cd c | y; env -C d z < ~/g 2>/dev/null; cd /e; w >> h");
    let folder = |name| &line.commands.iter().find(|each| each.name() == name).unwrap().cwd;
    assert_eq!(["x", "y", "z", "w"].map(folder), ["a/b", "a", "a/d", "/e"].map(Path::new));
    let files = line.redirections.iter().map(|each| (each.path.to_str().unwrap(), each.is_write));
    assert_eq!(Vec::from_iter(files), [("a/b/f", true), ("~/g", false), ("/e/h", true)]);
    assert!(line.redirections.iter().all(|each| each.is_known));
    for unknown in
        ["a > $f", "cd $d; a > f", "pushd d; popd; a > f", "cd d; cd -; a > f", "a > m*/f"]
    {
        assert!(!read(unknown).redirections[0].is_known, "{unknown}");
    }
}

#[test]
fn arguments_that_no_shell_touches_are_not_expanded() {
    assert!(!read_argv(&["$tool", "$(a)"]).is_opaque());
    assert_eq!(read_argv(&["env", "sh", "-c", "a $(b)"]).commands.len(), 4);
}

#[test]
fn a_line_that_is_too_deep_or_too_long_is_opaque() {
    let nests = [
        ("$(", ")"),
        ("${a[", "]}"),
        ("( ", ""),
        ("case a in a) ", "\nesac"),
        ("env ", ""),
        ("a", ""),
    ];
    for (open, close) in nests {
        let count = if open == "a" { 200_000 } else { 5000 };
        assert!(
            read(&format!("{}b{}", open.repeat(count), close.repeat(count))).is_opaque(),
            "{open}"
        );
    }
    assert!(read(&format!("{}b{}", "$(".repeat(43_000), ")".repeat(43_000))).is_opaque());
    assert!(read(&format!("[[ {} a", "! ".repeat(60_000))).is_opaque());
    assert!(!read(&format!("{}b{}", "if a; then ".repeat(500), "; fi".repeat(500))).is_opaque());
}

#[test]
fn the_scripts_of_a_command_are_known() {
    let line = read(
        "./a.sh x; python3.11 -X dev -I -O b.py y; node -r ./c.js d.js z; bash -euo pipefail e.sh; python -m f; cat g.sh; sh -c '. h'",
    );
    let scripts: Vec<_> = line.commands.iter().flat_map(|command| command.scripts()).collect();
    assert_eq!(scripts, ["./a.sh", "b.py", "./c.js", "d.js", "e.sh", "h"]);
}
