//! The `lane` step.

use troth_machine::{Failure, Outcome};
use troth_plan::{ExprKind, Map, Step, Value, value};

/// A lane that did not succeed fails its step, unless the step's `set` looks at the status.
pub(crate) fn outcome(step: Option<&Step>, result: Map, cause: &str) -> Outcome {
    let mut reads_status = false;
    for entry in step.iter().flat_map(|step| &step.set) {
        entry.value.walk(&mut |expr| reads_status |= matches!(&expr.kind, ExprKind::Field(outer, field) if field == "status" && outer.root() == Some("result")));
    }
    let text = |key| result.get(key).map(value::text).unwrap_or_default();
    if reads_status || text("status") == "succeeded" {
        return Value::Object(result).into();
    }
    Failure::new(format!(
        "the lane's status is `{}`{cause}; its evidence is in {}",
        text("status"),
        text("evidence_dir")
    ))
    .into()
}
