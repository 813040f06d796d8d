use std::{fs::File, io::BufReader, path::Path};

use troth_audit::Report;
use troth_runtime::{Error, Result};

use crate::library::Library;

/// Checks a `session.json` of workflow-server against the corpus as it is now.
pub fn audit_session(file: &Path, corpus: &Path, is_over: bool) -> Result<Report> {
    let input =
        BufReader::new(troth_audit::decoded(File::open(file).map_err(Error::io("read", file))?));
    let not_one = |cause: String| {
        Error::Usage(format!("`{}` is not a workflow-server session: {cause}", file.display()))
    };
    let session: troth_plan::Value =
        serde_json::from_reader(input).map_err(|error| not_one(error.to_string()))?;
    if !session.get("workflowId").is_some_and(|id| id.is_string())
        || !session.get("history").is_some_and(|history| history.is_array())
    {
        return Err(not_one("it lacks `workflowId` or `history`".to_owned()));
    }
    let library = Library::at(corpus)?;
    let load = |id: &str| {
        library
            .edition(id)
            .map(|edition| edition.definition.plan.clone())
            .map_err(|error| error.to_string())
    };
    Ok(troth_audit::session::audit(&session, is_over, &load))
}
