//! A precedence-climbing parser for expressions, and for strings with `${{ }}` in them.

use std::ops::Range;

use strum::VariantNames;

use super::{
    Expr, ExprKind, Function, Operator,
    lexer::{self, Token},
};
use crate::{Span, limits::DATA_DEPTH, suggest};

#[derive(Debug, PartialEq)]
pub struct SyntaxError {
    /// Bytes of the parsed text.
    pub range: Range<usize>,
    pub message: String,
}

/// Maps bytes of the parsed text to the source, where quoting may have moved them.
type Locate<'a> = &'a dyn Fn(Range<usize>) -> Span;

const OPEN: &str = "${{";
/// `a || b || …` nests to the left without being nested as a person sees it.
const LONGEST_CHAIN: usize = 256;

/// Parses a bare expression. A `${{ }}` around it is accepted.
pub fn parse(text: &str, locate: Locate<'_>) -> Result<Expr, SyntaxError> {
    let wrapped = text.trim_start().strip_prefix(OPEN);
    let mut parser = Parser::new(text, wrapped.map_or(0, |rest| text.len() - rest.len()), locate)?;
    let expr = parser.expression()?;
    if wrapped.is_some() {
        parser.expect("}}")?;
    }
    match parser.token {
        Token::End => Ok(expr),
        _ if wrapped.is_some() => {
            Err(parser.unexpected("the end, since `${{ }}` must be around the whole condition"))
        }
        _ => Err(parser.unexpected("an operator")),
    }
}

/// Parses a string. One that is exactly one `${{ }}` keeps that expression's type.
pub fn parse_template(text: &str, locate: Locate<'_>) -> Result<Expr, SyntaxError> {
    let literal = |range: Range<usize>| Expr::literal(&text[range.clone()], locate(range));
    let mut parts = Vec::new();
    let mut done = 0;
    while let Some(open) = text[done..].find(OPEN).map(|at| done + at) {
        parts.extend((open > done).then(|| literal(done..open)));
        let mut parser = Parser::new(text, open + OPEN.len(), locate)?;
        parts.push(parser.expression()?);
        if parser.token != Token::Symbol("}}") {
            return Err(parser.unexpected("`}}`"));
        }
        done = parser.range.end;
    }
    parts.extend((done < text.len() || done == 0).then(|| literal(done..text.len())));
    Ok(match <[Expr; 1]>::try_from(parts) {
        Ok([only]) => only,
        Err(parts) => Expr::new(ExprKind::Text(parts), locate(0..text.len())),
    })
}

struct Parser<'a> {
    text: &'a str,
    locate: Locate<'a>,
    token: Token<'a>,
    range: Range<usize>,
    previous_end: usize,
    depth: usize,
    links: usize,
}

type Parsed<T = Expr> = Result<T, SyntaxError>;

impl<'a> Parser<'a> {
    fn new(text: &'a str, from: usize, locate: Locate<'a>) -> Parsed<Self> {
        let (token, range) = lexer::token(text, from)?;
        Ok(Self { text, locate, token, range, previous_end: from, depth: 0, links: 0 })
    }

    fn expression(&mut self) -> Parsed {
        self.nested(|parser| {
            let start = parser.range.start;
            let test = parser.binary(0)?;
            if !parser.eat("?")? {
                return Ok(test);
            }
            let then = parser.expression()?;
            parser.expect(":")?;
            let otherwise = parser.expression()?;
            Ok(parser.node(start, ExprKind::If(test.into(), then.into(), otherwise.into())))
        })
    }

    fn binary(&mut self, loosest: u8) -> Parsed {
        let start = self.range.start;
        let mut left = self.unary()?;
        while let Token::Symbol(symbol) = self.token
            && let Ok(operator) = symbol.parse()
            && precedence(operator) >= loosest
        {
            self.link()?;
            let right = self.binary(precedence(operator) + 1)?;
            left = self.node(start, ExprKind::Binary(operator, left.into(), right.into()));
        }
        Ok(left)
    }

    fn unary(&mut self) -> Parsed {
        let start = self.range.start;
        let kind = match self.token {
            Token::Symbol("!") => ExprKind::Not,
            Token::Symbol("-") => ExprKind::Negate,
            _ => return self.postfix(),
        };
        self.advance()?;
        let operand = self.nested(Self::unary)?;
        Ok(self.node(start, kind(operand.into())))
    }

    fn postfix(&mut self) -> Parsed {
        let start = self.range.start;
        let mut expr = self.primary()?;
        loop {
            let kind = match self.token {
                Token::Symbol("[") => {
                    self.link()?;
                    let index = self.expression()?;
                    self.expect("]")?;
                    ExprKind::Index(expr.into(), index.into())
                }
                Token::Symbol(".") => {
                    self.link()?;
                    self.member(expr)?
                }
                _ => return Ok(expr),
            };
            expr = self.node(start, kind);
        }
    }

    fn member(&mut self, receiver: Expr) -> Parsed<ExprKind> {
        let (Token::Name(name), range) = (self.token.clone(), self.range.clone()) else {
            return Err(self.unexpected("a field name"));
        };
        self.advance()?;
        if self.eat("(")? {
            let arguments = [receiver].into_iter().chain(self.items(")")?).collect();
            return call(name, arguments, 1).map_err(|message| SyntaxError { range, message });
        }
        Ok(match &receiver.kind {
            ExprKind::Name(root) if root == "secrets" => ExprKind::Secret(name.to_owned()),
            _ => ExprKind::Field(receiver.into(), name.to_owned()),
        })
    }

    fn primary(&mut self) -> Parsed {
        let range = self.range.clone();
        let start = range.start;
        let kind = match self.token.clone() {
            Token::Literal(value) => {
                self.advance()?;
                ExprKind::Literal(value)
            }
            Token::Name(name) => {
                self.advance()?;
                if self.eat("(")? {
                    call(name, self.items(")")?, 0)
                        .map_err(|message| SyntaxError { range, message })?
                } else {
                    ExprKind::Name(name.to_owned())
                }
            }
            Token::Symbol("(") => {
                self.advance()?;
                let inner = self.expression()?;
                self.expect(")")?;
                return Ok(inner);
            }
            Token::Symbol("[") => {
                self.advance()?;
                ExprKind::List(self.items("]")?)
            }
            _ => return Err(self.unexpected("a value")),
        };
        Ok(self.node(start, kind))
    }

    fn items(&mut self, close: &'static str) -> Parsed<Vec<Expr>> {
        let mut items = Vec::new();
        while !self.eat(close)? {
            items.push(self.expression()?);
            if !self.eat(",")? {
                self.expect(close)?;
                break;
            }
        }
        Ok(items)
    }

    fn nested(&mut self, parse: impl FnOnce(&mut Self) -> Parsed) -> Parsed {
        if self.depth > DATA_DEPTH {
            return Err(self.error(format!("nested past the limit of {DATA_DEPTH} levels")));
        }
        self.depth += 1;
        let expr = parse(self);
        self.depth -= 1;
        expr
    }

    /// Takes a token that makes the tree taller without recursion.
    fn link(&mut self) -> Parsed<()> {
        self.links += 1;
        if self.links > LONGEST_CHAIN {
            return Err(self.error(format!("past the limit of {LONGEST_CHAIN} operators")));
        }
        self.advance()
    }

    fn advance(&mut self) -> Parsed<()> {
        self.previous_end = self.range.end;
        (self.token, self.range) = lexer::token(self.text, self.range.end)?;
        Ok(())
    }

    fn eat(&mut self, symbol: &'static str) -> Parsed<bool> {
        if self.token == Token::Symbol(symbol) { self.advance().map(|()| true) } else { Ok(false) }
    }

    fn expect(&mut self, symbol: &'static str) -> Parsed<()> {
        if self.eat(symbol)? { Ok(()) } else { Err(self.unexpected(&format!("`{symbol}`"))) }
    }

    fn node(&self, start: usize, kind: ExprKind) -> Expr {
        Expr::new(kind, (self.locate)(start..self.previous_end))
    }

    fn unexpected(&self, wanted: &str) -> SyntaxError {
        self.error(match &self.text[self.range.clone()] {
            "" => format!("expected {wanted}, but the expression ends"),
            "and" => "`and` is no operator; write `&&`".to_owned(),
            "or" => "`or` is no operator; write `||`".to_owned(),
            found => format!("expected {wanted}, found `{found}`"),
        })
    }

    fn error(&self, message: String) -> SyntaxError {
        SyntaxError { range: self.range.clone(), message }
    }
}

fn precedence(operator: Operator) -> u8 {
    match operator {
        Operator::Or => 0,
        Operator::And => 1,
        Operator::Add | Operator::Subtract => 3,
        Operator::Multiply | Operator::Divide | Operator::Remainder => 4,
        _ => 2,
    }
}

/// `receivers` is 1 for a method, whose receiver a person does not count as an argument.
fn call(name: &str, mut arguments: Vec<Expr>, receivers: usize) -> Result<ExprKind, String> {
    if name == "has" {
        return match arguments.pop() {
            Some(path) if arguments.is_empty() && path.root().is_some() => {
                Ok(ExprKind::Has(path.into()))
            }
            _ => Err("`has` takes one variable or path".to_owned()),
        };
    }
    let offered = Function::VARIANTS.iter().copied().take(Function::UrlEncode as usize);
    let function = name.parse().ok().filter(|_| offered.clone().any(|each| each == name));
    let function = function.ok_or_else(|| {
        format!(
            "there is no function `{name}` ({})",
            suggest::instead(name, offered.chain(["has"]))
        )
    })?;
    let arity = match function {
        Function::Contains
        | Function::StartsWith
        | Function::EndsWith
        | Function::Matches
        | Function::Pluck
        | Function::Split => 2..=2,
        Function::Join => 1..=2,
        _ => 1..=1,
    };
    if !arity.contains(&arguments.len()) {
        return Err(format!(
            "`{name}` takes {}",
            suggest::count(arity.end() - receivers, "argument")
        ));
    }
    Ok(ExprKind::Call(function, arguments))
}
