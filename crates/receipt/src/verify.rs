//! Whether a receipt is whole, is from whom it should be, and says what is demanded.

use serde::Serialize;
use troth_machine::Status;
use troth_plan::{Digest, suggest};
use troth_seal::{Envelope, PublicKey};

use crate::{Receipt, markdown, statement::PAYLOAD_TYPE};

pub struct Demands<'a> {
    pub signer: Option<&'a PublicKey>,
    pub tree: &'a str,
    /// Its digest, or its fingerprint.
    pub workflow: Option<&'a str>,
    pub facts: &'a [String],
}

/// The JSON keys here are a promise.
#[derive(Debug, Serialize, schemars::JsonSchema)]
#[schemars(rename = "ReceiptVerification")]
pub struct Verification {
    pub verified: bool,
    pub problems: Vec<String>,
    /// Only where its signature holds.
    pub receipt: Option<Receipt>,
}

/// `text` is an envelope, or Markdown with one receipt in it.
pub fn verify(text: &str, demands: &Demands<'_>) -> Verification {
    match open(&text.replace("\r\n", "\n"), demands.signer) {
        Ok(receipt) => {
            let problems = unmet(&receipt, demands);
            Verification { verified: problems.is_empty(), problems, receipt: Some(receipt) }
        }
        Err(problem) => Verification { verified: false, problems: vec![problem], receipt: None },
    }
}

fn open(text: &str, signer: Option<&PublicKey>) -> Result<Receipt, String> {
    let embedded: Vec<_> = markdown::envelopes(text).collect();
    let envelope: Envelope = match embedded[..] {
        [] => serde_json::from_str(text),
        [only] => serde_json::from_str(only),
        _ => return Err("the text holds more than one receipt".to_owned()),
    }
    .map_err(|cause| format!("it is no receipt, or is cut short: {cause}"))?;
    let signer = signer.ok_or("its signer is not known here; give the key with `--key`")?;
    if !envelope.is_signed_by(signer) || !envelope.names_only(signer) {
        return Err("it has been altered, or is from another signer".to_owned());
    }
    let payload = envelope.payload().filter(|_| envelope.payload_type == PAYLOAD_TYPE);
    let receipt = payload
        .and_then(|payload| Receipt::read(&payload))
        .ok_or("it is signed, but is no receipt")?;
    if !embedded.is_empty() && !text.contains(&markdown::write(&receipt, &envelope)) {
        return Err("its text is not what its signed statement says".to_owned());
    }
    Ok(receipt)
}

fn unmet(receipt: &Receipt, demands: &Demands<'_>) -> Vec<String> {
    let Receipt { tree, status, workflow, .. } = receipt;
    let names = |wanted: &str| {
        [&workflow.digest, &workflow.fingerprint]
            .contains(&&Digest::from(wanted.trim_start_matches("sha256:")))
    };
    let lacking: Vec<_> = demands
        .facts
        .iter()
        .filter(|name| receipt.facts.iter().all(|fact| fact.name != **name))
        .collect();
    let problems = [
        (tree != demands.tree)
            .then(|| format!("it is about the tree {tree}, and the commit has {}", demands.tree)),
        (*status != Status::Completed).then(|| format!("its run is {status}")),
        (receipt.audit.verdict != "pass").then(|| "its run's audit did not pass".to_owned()),
        demands.workflow.filter(|wanted| !names(wanted)).map(|_| {
            format!(
                "it is from another workflow: `{}`, with the fingerprint {}",
                workflow.name, workflow.fingerprint
            )
        }),
        (demands.workflow.is_some() && !workflow.earlier.is_empty())
            .then(|| "its run began under another version of the workflow".to_owned()),
        (!lacking.is_empty())
            .then(|| format!("it does not have {} as a fact of its tree", suggest::list(lacking))),
    ];
    problems.into_iter().flatten().collect()
}
