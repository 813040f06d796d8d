//! Whether an answer may be recorded.

use jiff::Timestamp;
use troth_plan::{Declarations, expr::Scope, suggest, value};

use super::Refusal;
use crate::{Answer, QuestionKind, Run, Site, next::step::At, option};

pub(super) fn check(
    run: &Run,
    mut answer: Answer,
    roles: &[String],
    now: Timestamp,
) -> Result<Answer, Refusal> {
    let not_open = || Refusal::NotOpen(answer.question.clone());
    let question = run
        .questions
        .iter()
        .find(|question| question.id == answer.question)
        .ok_or_else(not_open)?;
    let at = run
        .strand_at(&question.site)
        .and_then(|(_, strand)| At::new(run, strand, now))
        .ok_or_else(not_open)?;
    let invalid = |message: String| Err(Refusal::Invalid(message));
    let Some(offer) = question.options.iter().find(|offer| offer.id == answer.option) else {
        let ids = suggest::list(question.options.iter().map(|offer| &offer.id));
        return invalid(format!(
            "the question has no option `{}`; choose from {ids}",
            answer.option
        ));
    };
    let approvers = question
        .call
        .iter()
        .filter(|_| question.kind == QuestionKind::Approval)
        .flat_map(|call| &call.ruling.approvers);
    let is_lacking = |needed: &&Vec<String>| {
        !needed.is_empty() && !needed.iter().any(|role| roles.contains(role))
    };
    if let Some(needed) = approvers.chain([&question.roles]).find(is_lacking) {
        let needed = suggest::list(needed);
        return Err(Refusal::LacksRole(format!(
            "`{}` may not answer this question, which needs one of the roles {needed}",
            answer.by
        )));
    }
    if offer.needs_note && answer.note.trim().is_empty() {
        return invalid(format!("the option `{}` needs a note", offer.id));
    }
    if let Err(problem) = value::check_limits(&answer.note.as_str().into()) {
        return invalid(format!("the note {problem}"));
    }
    if question.kind == QuestionKind::InDoubt
        && answer.option == option::DONE
        && !question.is_of_agent()
    {
        answer.set = troth_plan::bind_arguments(&step_writes(&at), answer.set, "value").map_err(|problems| {
            Refusal::Invalid(format!("`done` takes what the step would have written, as `--set name=value`: {problems}"))
        })?;
    } else if !answer.set.is_empty() {
        return invalid(
            "values can be set only with the option `done` of a step in doubt".to_owned(),
        );
    }
    Ok(answer)
}

impl Run {
    /// What a person may give with `done`, for a step in doubt.
    pub fn writes_in_doubt(&self, site: &Site) -> Declarations {
        let at =
            self.strand_at(site).and_then(|(_, strand)| At::new(self, strand, self.updated_at));
        at.as_ref().map(step_writes).unwrap_or_default()
    }
}

/// What a step writes. A person must give each value that would otherwise be left unset.
fn step_writes(at: &At<'_>) -> Declarations {
    let mut writes = at.run.returns(&at.site);
    for entry in &at.step.set {
        let needs_result = entry.value.names().iter().any(|(name, _)| *name == "result");
        let declared = at.run.declaration(&entry.name).cloned().unwrap_or_default();
        writes.insert(
            entry.name.clone(),
            troth_plan::Declaration { is_optional: !needs_result, default: None, ..declared },
        );
    }
    writes
        .iter_mut()
        .for_each(|(name, declared)| declared.is_optional |= at.scope.lookup(name).is_some());
    writes
}
