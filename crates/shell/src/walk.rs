//! Goes through the syntax tree to every simple command.

use std::path::{Path, PathBuf};

use brush_parser::{
    ParserOptions, Token,
    ast::{
        self, CommandPrefixOrSuffixItem as Item, CompoundCommand as Compound, CompoundList,
        ExtendedTestExpr as Test, IoFileRedirectKind as Direction, IoFileRedirectTarget as Target,
        IoRedirect,
    },
};

use crate::{
    Command, Line, Redirection,
    word::{Value, Word},
};

/// Of scripts in words in scripts.
const DEEPEST: usize = 32;
/// The parser's time may double with each.
const DEEPEST_GROUP: usize = 12;
const GROUPS: [(&str, &str); 3] = [("(", ")"), ("{", "}"), ("case", "esac")];

/// A shell runs what these hold, or finds programs by them.
const CODE_VARIABLES: [&str; 6] =
    ["BASH_ALIASES", "BASH_CMDS", "BASH_ENV", "BASH_FUNC_", "PROMPT_COMMAND", "PS4"];

#[derive(Default)]
pub(crate) struct Walk {
    pub line: Line,
    pub cwd: PathBuf,
    /// The script may be for a shell that has none of bash's additions.
    pub is_posix: bool,
    depth: usize,
}

impl Walk {
    pub(crate) fn script(&mut self, text: &str) {
        match self.has_room().then(|| parse(text)).flatten() {
            Some(program) => self.deeper(|walk| {
                program.complete_commands.iter().for_each(|list| walk.list(list, text))
            }),
            None => self.unknown(text),
        }
    }

    /// Notes text that may run anything.
    pub(crate) fn unknown(&mut self, text: &str) {
        let (argv, cwd) = (vec![text.to_owned()], self.cwd.clone());
        self.line.commands.push(Command { argv, cwd, is_opaque: true, is_wrapper: false });
    }

    /// Another shell would find other commands in it.
    pub(crate) fn needs_bash(&mut self, text: &str) {
        if self.is_posix {
            self.unknown(text);
        }
    }

    pub(crate) fn has_room(&self) -> bool {
        self.depth < DEEPEST
    }

    pub(crate) fn deeper(&mut self, walk: impl FnOnce(&mut Self)) {
        self.depth += 1;
        walk(self);
        self.depth -= 1;
    }

    pub(crate) fn subshell(&mut self, walk: impl FnOnce(&mut Self)) {
        let before = (self.cwd.clone(), self.is_posix);
        walk(self);
        (self.cwd, self.is_posix) = before;
    }

    pub(crate) fn arithmetic(&mut self, expression: &str) {
        // Where its brackets do not pair up, bash runs it as commands in a subshell.
        let depth = expression.bytes().try_fold(0_usize, |depth, byte| match byte {
            b'(' => Some(depth + 1),
            b')' => depth.checked_sub(1),
            _ => Some(depth),
        });
        if depth != Some(0) {
            self.unknown(expression);
        }
        self.document(expression);
    }

    fn list(&mut self, list: &CompoundList, source: &str) {
        for ast::CompoundListItem(chain, separator) in &list.0 {
            let before = self.cwd.clone();
            for (_, pipeline) in chain {
                match pipeline.seq.as_slice() {
                    [only] => self.any_command(only, source),
                    stages => stages
                        .iter()
                        .for_each(|stage| self.subshell(|walk| walk.any_command(stage, source))),
                }
            }
            if matches!(separator, ast::SeparatorOperator::Async) {
                self.cwd = before;
            }
        }
    }

    fn any_command(&mut self, command: &ast::Command, source: &str) {
        let redirections = match command {
            ast::Command::Simple(simple) => return self.simple(simple, source),
            ast::Command::Compound(compound, redirections) => {
                self.compound(compound, source);
                redirections
            }
            ast::Command::Function(ast::FunctionDefinition { body, .. }) => {
                self.subshell(|walk| walk.compound(&body.0, source));
                &body.1
            }
            ast::Command::ExtendedTest(test, redirections) => {
                if self.is_posix && test.expr.to_string().contains(['|', '&', '(']) {
                    self.unknown(&format!("[[ {test} ]]"));
                }
                self.test(&test.expr);
                redirections
            }
        };
        redirections
            .iter()
            .flat_map(|list| &list.0)
            .for_each(|each| _ = self.redirect(each, source));
    }

    fn compound(&mut self, compound: &Compound, source: &str) {
        match compound {
            Compound::Arithmetic(ast::ArithmeticCommand { expr, loc }) => {
                let written: String =
                    source.chars().take(loc.end.index).skip(loc.start.index).collect();
                // The parser also takes `( (a) )` for arithmetic.
                match written.starts_with("((") && written.ends_with("))") && !self.is_posix {
                    true => self.arithmetic(&expr.value),
                    false => {
                        let inside =
                            written.strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
                        match inside {
                            Some(inside) => self.subshell(|walk| walk.script(inside)),
                            None => self.unknown(&expr.value),
                        }
                    }
                }
            }
            Compound::ArithmeticForClause(clause) => {
                let parts = [&clause.initializer, &clause.condition, &clause.updater];
                parts.into_iter().flatten().for_each(|part| self.arithmetic(&part.value));
                self.list(&clause.body.list, source);
            }
            Compound::BraceGroup(group) => self.list(&group.list, source),
            Compound::Subshell(inner) => self.subshell(|walk| walk.list(&inner.list, source)),
            Compound::ForClause(clause) => {
                clause.values.iter().flatten().for_each(|value| _ = self.operand(value));
                self.list(&clause.body.list, source);
            }
            Compound::CaseClause(clause) => {
                self.operand(&clause.value);
                for case in &clause.cases {
                    case.patterns.iter().for_each(|pattern| _ = self.operand(pattern));
                    case.cmd.iter().for_each(|list| self.list(list, source));
                }
            }
            Compound::IfClause(clause) => {
                let elses = clause.elses.iter().flatten();
                let elses = elses.flat_map(|each| each.condition.iter().chain([&each.body]));
                let lists = [&clause.condition, &clause.then].into_iter().chain(elses);
                lists.for_each(|list| self.list(list, source));
            }
            Compound::WhileClause(clause) | Compound::UntilClause(clause) => {
                [&clause.0, &clause.1.list].into_iter().for_each(|list| self.list(list, source))
            }
            Compound::Coprocess(coprocess) => {
                // Only a compound command can have a name, but the parser gives one to any.
                if let (Some(_), ast::Command::Simple(_)) = (&coprocess.name, &*coprocess.body) {
                    self.unknown(&coprocess.to_string());
                }
                self.subshell(|walk| walk.any_command(&coprocess.body, source))
            }
        }
    }

    fn test(&mut self, test: &Test) {
        match test {
            Test::And(left, right) | Test::Or(left, right) => {
                [left, right].into_iter().for_each(|side| self.test(side))
            }
            Test::Not(inner) | Test::Parenthesized(inner) => self.test(inner),
            Test::UnaryTest(_, operand) => _ = self.operand(operand),
            Test::BinaryTest(_, left, right) => {
                [left, right].into_iter().for_each(|side| _ = self.operand(side))
            }
        }
    }

    fn simple(&mut self, simple: &ast::SimpleCommand, source: &str) {
        let (mut words, mut input) = (Vec::new(), None);
        let name = simple.word_or_name.clone().map(Item::Word);
        let before = simple.prefix.iter().flat_map(|prefix| &prefix.0);
        let after = simple.suffix.iter().flat_map(|suffix| &suffix.0);
        for item in before.chain(&name).chain(after) {
            match item {
                Item::Word(word) => words.push(self.operand(word)),
                Item::AssignmentWord(_, word) => {
                    let word = self.operand(word);
                    words.extend((!words.is_empty()).then_some(word));
                }
                Item::IoRedirect(redirect) => input = self.redirect(redirect, source).or(input),
                Item::ProcessSubstitution(_, inner) => {
                    self.subshell(|walk| walk.list(&inner.list, source));
                    words.push(Word { text: item.to_string(), value: Value::OneWord });
                }
            }
        }
        self.command(&words, input.as_ref());
    }

    fn operand(&mut self, written: &ast::Word) -> Word {
        let word = self.word(&written.value);
        // Arithmetic on such a value would run what is in its subscript.
        let has_subscript = word.text.split_once('[').is_some_and(|(name, rest)| {
            let subscript = rest.split(']').next().unwrap_or_default();
            name.ends_with(|last: char| last.is_alphanumeric() || last == '_')
                && (subscript.contains("$(") || subscript.contains('`'))
        });
        let name = word.text.split(['=', '[', '+']).next().unwrap_or_default();
        let is_code = CODE_VARIABLES.iter().any(|variable| name.starts_with(variable));
        if has_subscript || (is_code && word.text.contains('=')) {
            self.unknown(&word.text);
        }
        word
    }

    /// Gives the command's standard input, if this sets it.
    fn redirect(&mut self, redirect: &IoRedirect, source: &str) -> Option<Word> {
        let (number, input) = match redirect {
            IoRedirect::HereDocument(number, here) if here.requires_expansion => {
                (number, self.document(&here.doc.value))
            }
            IoRedirect::HereDocument(number, here) => (number, Word::fixed(&here.doc.value)),
            IoRedirect::HereString(number, text) => (number, self.operand(text)),
            IoRedirect::OutputAndError(file, _) => {
                // To another shell, `a &>file b` is two commands.
                self.needs_bash(&redirect.to_string());
                self.file(file, true);
                return None;
            }
            IoRedirect::File(number, direction, target) => {
                let is_write = !matches!(direction, Direction::Read | Direction::DuplicateInput);
                match target {
                    Target::Duplicate(to)
                        if to.value.chars().all(|c| c.is_ascii_digit() || c == '-') => {}
                    Target::Filename(file) | Target::Duplicate(file) => self.file(file, is_write),
                    Target::ProcessSubstitution(_, inner) => {
                        self.subshell(|walk| walk.list(&inner.list, source))
                    }
                    Target::Fd(_) => {}
                }
                let is_input = !is_write || matches!(direction, Direction::ReadAndWrite);
                return number.map_or(is_input, |number| number == 0).then(Word::unwritten);
            }
        };
        number.is_none_or(|number| number == 0).then_some(input)
    }

    /// Where a path leads from here. `~` is left for the caller, who knows the home.
    pub(crate) fn folder(&self, path: &str) -> PathBuf {
        if path.starts_with('~') { path.into() } else { self.cwd.join(path) }
    }

    fn file(&mut self, written: &ast::Word, is_write: bool) {
        let name = self.operand(written);
        let path = self.folder(&name.text);
        let is_known = name.is_fixed() && !path.to_string_lossy().contains(['$', '`', '*', '?']);
        let is_device = path
            .parent()
            .is_some_and(|folder| ["/dev", "/dev/fd"].map(Path::new).contains(&folder));
        self.line.redirections.extend((!is_device).then_some(Redirection {
            path,
            is_write,
            is_known,
        }));
    }
}

fn parse(text: &str) -> Option<ast::Program> {
    let options = ParserOptions::default();
    let tokens = brush_parser::uncached_tokenize_str(text, &options.tokenizer_options()).ok()?;
    (!is_too_deep(&tokens)).then(|| brush_parser::parse_tokens(&tokens, &options).ok())?
}

fn is_too_deep(tokens: &[Token]) -> bool {
    let mut closers = Vec::new();
    tokens.iter().map(Token::to_str).any(|token| {
        closers.pop_if(|closer| *closer == token);
        closers
            .extend(GROUPS.iter().find(|(opener, _)| *opener == token).map(|(_, closer)| *closer));
        closers.len() > DEEPEST_GROUP
    })
}
