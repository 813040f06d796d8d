//! The runs that `request_id`s have started.

use serde::{Deserialize, Serialize};
use serde_json::json;
use troth_analysis::Workflow;
use troth_engine::{Error, Result, Runtime};
use troth_plan::{Digest, Map, RunId, digest::sha256, value};
use troth_runtime::stored::{Storable, Stored};

/// A stored format.
#[derive(Serialize, Deserialize)]
struct StartRequest {
    run: RunId,
    arguments: Digest,
}

impl Storable for StartRequest {
    const KIND: &str = "start request";
}

/// Ties a `request_id` to the run that it is about to start, or gives the run that it has started.
pub(super) fn claim(
    Runtime { ledger, user, .. }: &Runtime,
    workflow: &Workflow,
    request_id: &str,
    run: &RunId,
    inputs: &Map,
) -> Result<Option<RunId>> {
    let key = sha256(json!([workflow.examined.root, user, request_id]).to_string());
    let mut sorted = json!([workflow.file(), inputs]);
    sorted.sort_all_objects();
    let request = StartRequest { run: run.clone(), arguments: sha256(sorted.to_string()) };
    let Some(mut earlier) = Stored::<StartRequest>::find(ledger, &key)? else {
        return Stored::new(key.to_string(), request).save(ledger).map(|()| None);
    };
    if !ledger.has(&earlier.value.run)? {
        earlier.value = request;
        return earlier.save(ledger).map(|()| None);
    }
    if earlier.value.arguments != request.arguments {
        return Err(Error::Usage(format!(
            "the `request_id` `{}` has started run {} with other arguments, so nothing was started; give this request an id of its own",
            value::clip(request_id, 100),
            earlier.value.run
        )));
    }
    Ok(Some(earlier.value.run))
}
