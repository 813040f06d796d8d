//! A run's whole evidence in one signed file, which can be audited on another machine.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use troth_audit::{Kind, Report, Violation, transcript::Transcript};
use troth_machine::StoredFile;
use troth_plan::{RunId, Value, digest::sha256};
use troth_seal::{Envelope, PublicKey, Trust};

use super::{
    audit_runs, stored_files,
    stored_runs::{Live, StoredRuns},
};
use crate::{Error, Home, Ledger, Result};

const PAYLOAD_TYPE: &str = "application/vnd.troth.bundle.v1+json";

#[derive(Serialize, Deserialize)]
struct Bundle {
    #[serde(flatten)]
    envelope: Envelope,
    /// Says who signed, and is no reason to trust them.
    public_key: String,
}

#[derive(Serialize, Deserialize)]
struct Contents {
    #[serde(rename = "dossier")]
    runs: StoredRuns,
    /// By the path that the events name.
    transcripts: BTreeMap<String, String>,
}

pub fn export(ledger: &Ledger, run: &RunId) -> Result<Value> {
    let live = Live::new(ledger);
    let (gathered, discrepancies) = live.gather(run)?;
    let runs = live.copy(&gathered, discrepancies)?;
    let read = |file: &StoredFile| {
        Some((file.path.clone(), fs::read_to_string(ledger.home.path().join(&file.path)).ok()?))
    };
    let transcripts = stored_files(&gathered).filter_map(|(.., file)| read(file)).collect();
    let key = ledger.home.signing_key()?;
    let envelope = key.seal(
        PAYLOAD_TYPE,
        serde_json::json!(Contents { runs, transcripts }).to_string().as_bytes(),
    );
    Ok(serde_json::json!(Bundle { envelope, public_key: key.public().to_pem() }))
}

pub fn audit_bundle(
    home: &Home,
    path: &Path,
    key: Option<&Path>,
    given: &[PathBuf],
) -> Result<Report> {
    let unreadable = |cause: String| {
        Error::Usage(format!(
            "`{}` is not a bundle that this Troth can read: {cause}",
            path.display()
        ))
    };
    let input = std::io::BufReader::new(troth_audit::decoded(
        fs::File::open(path).map_err(Error::io("read", path))?,
    ));
    let Bundle { envelope, public_key } =
        serde_json::from_reader(input).map_err(|error| unreadable(error.to_string()))?;
    let (named, own) = home.trusted_keys(key)?;
    let trust = Trust::of(
        &envelope,
        named.as_ref(),
        own.as_ref(),
        PublicKey::from_pem(&public_key).ok().as_ref(),
    );
    if trust == Trust::Broken {
        let detail = "the bundle has been altered, or was signed with another key".to_owned();
        let (action, entity_type) = Default::default();
        let violation = Violation {
            index: 0,
            kind: Kind::BadSignature,
            action,
            entity_type,
            detail,
            run: None,
            transcript: None,
        };
        return Ok(Report { violations: vec![violation], ..Report::new(false) });
    }
    if envelope.payload_type != PAYLOAD_TYPE {
        return Err(unreadable(format!("it holds `{}`", envelope.payload_type)));
    }
    let contents: Contents = serde_json::from_slice(&envelope.payload().unwrap_or_default())
        .map_err(|error| unreadable(error.to_string()))?;
    let stored = |file: &StoredFile| {
        let read = |text: &String| {
            Ok((
                sha256(text),
                Transcript::read(file.path.clone(), || Ok(text.as_bytes()))
                    .map_err(Error::io("read", path))?,
            ))
        };
        contents.transcripts.get(&file.path).map(read).transpose()
    };
    let runs = contents.runs.verify();
    let mut report = audit_runs(&runs, &contents.runs.discrepancies, stored, given)?;
    report.gaps.extend(runs.is_empty().then(|| "the bundle holds no run".to_owned()));
    report.gaps.extend((trust == Trust::Unknown).then(|| {
        "the bundle is signed with a key that is not known here; name the signer's with `--key`"
            .to_owned()
    }));
    Ok(report)
}
