//! The `lane` step.

use std::path::Path;

use serde_json::json;
use troth_analysis::lanes::pinned_declaration;
use troth_gate::{Permit, effect::halted};
use troth_lane::Evidence;
use troth_machine::{FailureKind, Outcome, StoredFile};
use troth_plan::{ExprKind, Map, Step, Value, value};
use troth_sys::{Stop, wake};

use crate::{Performing, Result, home, lanes, lanes::Order, shared_files};

pub(super) fn perform(permit: &Permit, at: Performing<'_>) -> Result<Outcome> {
    let ledger = &at.turn.runtime.ledger;
    let argument = |name| permit.args().get(name).and_then(Value::as_str);
    let (definition, dir) =
        at.inspect(|run| (run.definition.clone(), run.start.places.dir.clone()));
    let declared =
        pinned_declaration(&definition, argument("lane").unwrap_or_default(), argument("commit"));
    let order = Order {
        declared: &declared,
        repository: None,
        guest: argument("guest").and_then(|guest| guest.parse().ok()).unwrap_or_default(),
    };
    // Each phase has a timeout of its own, so the step's reaches them as a stop.
    let (bounds, overdue) = (at.setting.bounds, Stop::default());
    let (done, finished) = wake::channel::<()>();
    let (evidence, folder) = std::thread::scope(|scope| {
        let (stop, _done) = (&overdue, done);
        scope.spawn(move || bounds.receive(&finished).map_err(|_| stop.request()));
        lanes::with_lane(
            &ledger.home,
            &order,
            at.setting.workdir,
            Path::new(&dir),
            &definition.project,
            &bounds.with_stop(overdue.clone()),
            lanes::perform,
        )?
    })?;
    let name = Path::new("files").join(folder.file_name().unwrap_or_default());
    let run = at.inspect(|run| run.id.clone());
    shared_files::share(ledger, &run, &folder, &name)?;
    for seal in Evidence::SEALS {
        let path = home::path_text(&Path::new("runs").join(run.as_str()).join(&name).join(seal));
        at.evidence.lock().push(StoredFile { path, sha256: home::digest_of(&folder.join(seal))? });
    }
    if let Err(halt) = bounds.check() {
        return Ok(halted("the lane", halt).into());
    }
    let result = value::into_map(
        json!({ "status": evidence.status, "outputs": evidence.outputs, "evidence_dir": folder }),
    );
    let cause: String =
        evidence.problems.iter().map(|problem| format!(": {}", problem.message)).take(1).collect();
    Ok(at.inspect(|run| outcome(run.step(at.site), result, &cause)))
}

/// A lane that did not succeed fails its step, unless the step's `set` looks at the status.
pub fn outcome(step: Option<&Step>, result: Map, cause: &str) -> Outcome {
    let mut reads_status = false;
    for entry in step.iter().flat_map(|step| &step.set) {
        entry.value.walk(&mut |expr| reads_status |= matches!(&expr.kind, ExprKind::Field(outer, field) if field == "status" && outer.root() == Some("result")));
    }
    let text = |key| result.get(key).map(value::text).unwrap_or_default();
    if reads_status || text("status") == "succeeded" {
        return Value::Object(result).into();
    }
    FailureKind::Inner
        .failure(format!(
            "the lane's status is `{}`{cause}; its evidence is in {}",
            text("status"),
            text("evidence_dir")
        ))
        .into()
}
