//! `maybe-unset`: a read whose write can be skipped.

use troth_plan::Rule;

use super::read_before_write::path_finding;
use crate::{
    context::{Context, Report},
    flow::{Flow, Read, ReadKind},
};

pub(super) fn check<'a>(context: &Context<'a>, flow: &mut Flow<'a>, report: &mut Report<'a>) {
    for index in 0..flow.reads.len() {
        let Some(&Read { activity, node, name, kind, .. }) = flow.reads.get(index) else { break };
        let is_suspect = match kind {
            ReadKind::OptionalField(_) => true,
            ReadKind::Probe => false,
            // A delegated gate on a missing value is simply false, and authors rely on that.
            ReadKind::Gate if context.is_delegated() => false,
            ReadKind::Value | ReadKind::Gate | ReadKind::Output => flow.may_be_unset(node, name),
        };
        if !is_suspect || report.is_explained(activity, name) {
            continue;
        }
        let Some(witness) = flow.path_to_unset(index, false) else { continue };
        let fault = "where it may have no value";
        let Some(mut finding) =
            path_finding(context, flow, index, &witness, Rule::MaybeUnset, fault)
        else {
            continue;
        };
        match (flow.bypass(&witness, name), context.variables.get(name)) {
            (Some(bypass), _) => finding = finding.related(bypass.span, bypass.reason),
            (None, Some(declared)) if declared.is_optional => {
                finding = finding.related(declared.span, "it is optional")
            }
            (None, _) => {}
        }
        let help = match kind {
            _ if context.is_delegated() => {
                "give it a `defaultValue`, or gate the step on `exists`".to_owned()
            }
            ReadKind::Output => "give it a default, or declare it `optional: true`".to_owned(),
            ReadKind::OptionalField(field) => {
                format!("give it a default, or test `has({field})` first")
            }
            _ => format!("give it a default, or test `has({name})` first"),
        };
        report.push(finding.help(help));
        report.explain_in(activity, name);
    }
}
