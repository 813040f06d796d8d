//! What a step does, apart from where it is written and how patient it is. A retry tells an edit by this.

use serde_json::json;

use crate::{
    Step, StepKind, Value,
    facts::{entries, names, written},
};

impl Step {
    /// Whether the two do the same, with all their inner steps.
    pub fn is_like(&self, other: &Self) -> bool {
        let (ours, theirs) = (self.blocks(), other.blocks());
        self.opens_like(other)
            && written(&self.when) == written(&other.when)
            && entries(&self.set) == entries(&other.set)
            && ours.iter().zip(theirs).all(|(ours, theirs)| are_alike(ours, theirs))
    }

    /// Whether bodies that this step has begun can go on as the other's.
    pub fn opens_like(&self, other: &Self) -> bool {
        self.id == other.id && outline(&self.kind) == outline(&other.kind)
    }
}

pub fn are_alike(ours: &[Step], theirs: &[Step]) -> bool {
    ours.len() == theirs.len() && ours.iter().zip(theirs).all(|(a, b)| a.is_like(b))
}

fn outline(kind: &StepKind) -> Value {
    match kind {
        StepKind::Set => json!("set"),
        StepKind::Effect(effect) => {
            let returns = effect.agent().map(|task| names(&task.returns));
            json!(["effect", effect.capability.name, entries(&effect.args), returns])
        }
        StepKind::Ask(ask) => {
            let options = ask
                .options
                .iter()
                .map(|option| json!([option.id, entries(&option.set), names(&option.vouch)]));
            json!(["ask", ask.question.to_string(), names(&ask.roles), Value::from_iter(options)])
        }
        StepKind::Wait(wait) => json!(["wait", wait.is_for_signal(), wait.subject().to_string()]),
        StepKind::Assert { condition, .. } => json!(["assert", condition.to_string()]),
        StepKind::ForEach(each) => json!([
            "for_each",
            each.over.to_string(),
            names(each.item.as_slice()),
            each.concurrency.is_some(),
            entries(&each.collect),
        ]),
        // Its test and its `max` bear only on the rounds to come.
        StepKind::While(_) => json!("while"),
        StepKind::Parallel(branches) => json!(["parallel", branches.len()]),
        StepKind::Group(_) => json!("group"),
        StepKind::Instruction(_) => json!("instruction"),
    }
}
