//! The `ask` step.

use troth_plan::{Ask, Choice, Expr, ExprKind, Finding, Named, Rule, suggest};

use super::check_id;
use crate::{Reader, reader::Fields, yaml::Node};

pub(super) fn read(reader: &Reader, node: &Node, fields: &Fields<'_>) -> Ask {
    let listed = reader.require(fields, "options");
    if listed.is_some_and(|node| node.is_list() && node.items().is_empty()) {
        reader.lacks::<()>(fields, "at least one option");
    }
    let mut options: Vec<Choice> = Vec::new();
    for node in reader.list(listed) {
        match choice(reader, node) {
            Some(option) if options.iter().any(|other| other.id == option.id) => {
                reader.report(Finding::invalid(
                    node.span,
                    format!("two options have the id `{}`", option.id),
                ));
            }
            option => options.extend(option),
        }
    }
    let default = reader.named(fields.get("default"));
    if let Some(Named { name, span }) =
        default.as_ref().filter(|default| options.iter().all(|option| option.id != default.name))
    {
        let finding =
            Finding::new(Rule::UnknownName, *span, format!("no option has the id `{name}`"));
        reader
            .report(finding.help(suggest::instead(name, options.iter().map(|option| &option.id))));
    }
    if fields.get("default").is_some() != fields.get("after").is_some() {
        reader.forbid(fields, ["default", "after"], "works only with both `default` and `after`");
    }
    let taken = options
        .iter()
        .filter(|option| default.as_ref().is_some_and(|default| default.name == option.id));
    if let Some(vouched) = taken.flat_map(|option| &option.vouch).next() {
        reader.report(Finding::invalid(
            vouched.span,
            "the `default` option is taken when nobody has looked, so it cannot `vouch`",
        ));
    }
    Ask {
        question: showing(reader.template(node), &options),
        default: default.map(|default| default.name).zip(reader.duration(fields.get("after"))),
        roles: reader.names(fields.get("roles")),
        is_blocking: true,
        options,
    }
}

fn choice(reader: &Reader, node: &Node) -> Option<Choice> {
    let fields = node
        .scalar()
        .is_none()
        .then(|| reader.fields(node, "an option", &["id", "label", "set", "note", "vouch"]));
    let field = |key| fields.as_ref()?.get(key);
    let id =
        reader.named(fields.as_ref().map_or(Some(node), |fields| reader.require(fields, "id")))?;
    check_id(reader, &id);
    Some(Choice {
        label: field("label")
            .map_or_else(|| Expr::literal(id.name.as_str(), id.span), |node| reader.template(node)),
        id: id.name,
        needs_note: reader.word(field("note"), &["required", "optional"]) == Some("required"),
        set: reader.assignments(field("set")),
        vouch: reader.names(field("vouch")),
        to: None,
    })
}

/// Nobody vouches for what they have not seen, so a value that the question leaves out is put after it.
fn showing(question: Expr, options: &[Choice]) -> Expr {
    let span = question.span;
    let is_text = matches!(question.kind, ExprKind::Text(_));
    let mut parts: Vec<_> =
        if is_text { question.children().cloned().collect() } else { vec![question.clone()] };
    let written = parts.len();
    for Named { name, span } in options.iter().flat_map(|option| &option.vouch) {
        if !parts.iter().any(|part| matches!(&part.kind, ExprKind::Name(shown) if shown == name)) {
            parts.extend([
                Expr::literal(format!("\n\n{name}:\n"), *span),
                Expr::new(ExprKind::Name(name.clone()), *span),
            ]);
        }
    }
    if parts.len() == written { question } else { Expr::new(ExprKind::Text(parts), span) }
}
