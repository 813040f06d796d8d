//! The name of one execution of one step.

use std::{fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Written `survey#2/find[0][3]`: the activity and its visit, the step, and each loop's iteration.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(into = "String", try_from = "String")]
pub struct Site {
    pub activity: String,
    pub visit: u32,
    pub step: String,
    pub iteration: Vec<u64>,
}

impl Site {
    /// `activity/step`, as workflow and test files name a step.
    pub fn path(&self) -> String {
        format!("{}/{}", self.activity, self.step)
    }

    /// For people: the first visit goes without saying.
    pub fn label(&self) -> String {
        self.to_string().replacen("#1/", "/", 1)
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}#{}/{}", self.activity, self.visit, self.step)?;
        self.iteration.iter().try_for_each(|index| write!(f, "[{index}]"))
    }
}

impl FromStr for Site {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let (activity, rest) = text.split_once('#')?;
            let (visit, rest) = rest.split_once('/')?;
            let mut parts = rest.split('[');
            let step = parts.next()?.to_owned();
            let iteration =
                parts.map(|part| part.strip_suffix(']')?.parse().ok()).collect::<Option<_>>()?;
            Some(Self {
                activity: activity.to_owned(),
                visit: visit.parse().ok()?,
                step,
                iteration,
            })
        };
        parse().ok_or_else(|| format!("`{text}` does not name a step"))
    }
}

impl From<Site> for String {
    fn from(site: Site) -> Self {
        site.to_string()
    }
}

impl TryFrom<String> for Site {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}
