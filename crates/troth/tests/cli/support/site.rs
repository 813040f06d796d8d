//! `troth serve`, and a client of it.

use super::*;

pub(crate) struct Site {
    pub server: Running,
    pub url: String,
    /// The user `ana`'s.
    pub token: String,
}

impl Site {
    /// The status and the body. An empty token is not sent.
    pub(crate) fn send(
        &self,
        token: &str,
        request: &str,
        headers: &[(&str, &str)],
        body: &str,
    ) -> (u16, String) {
        let (method, path) = request.split_once(' ').unwrap();
        let bearer = format!("Bearer {token}");
        let headers = headers
            .iter()
            .copied()
            .chain((!token.is_empty()).then_some(("authorization", bearer.as_str())));
        let request =
            ureq::http::Request::builder().method(method).uri(format!("{}{path}", self.url));
        let request = headers.fold(request, |request, (name, value)| request.header(name, value));
        let agent = ureq::Agent::config_builder()
            .http_status_as_error(false)
            .max_redirects(0)
            .proxy(None)
            .build()
            .new_agent();
        let response = if method == "POST" {
            agent.run(request.body(body).unwrap())
        } else {
            agent.run(request.body(()).unwrap())
        };
        let mut response = response.unwrap();
        (response.status().as_u16(), response.body_mut().read_to_string().unwrap())
    }

    /// Of the console.
    #[track_caller]
    pub(crate) fn page(&self, path: &str) -> String {
        let (status, page) = self.send(&self.token, &format!("GET {path}"), &[], "");
        assert_eq!(status, 200, "{page}");
        page.split("<main").nth(1).unwrap().split("</main>").next().unwrap().to_owned()
    }

    #[track_caller]
    pub(crate) fn get(&self, path: &str) -> Value {
        self.api(200, &format!("GET {path}"), Value::Null)
    }

    #[track_caller]
    pub(crate) fn api(&self, expected: u16, request: &str, body: Value) -> Value {
        let (status, reply) =
            self.send(&self.token, &request.replacen(' ', " /api/v1", 1), &[], &body.to_string());
        assert_eq!(status, expected, "{request}: {reply}");
        serde_json::from_str(&reply).unwrap()
    }

    #[track_caller]
    pub(crate) fn once(&self, run: &Value, status: &str) -> Value {
        let path = format!("/runs/{}", id(run));
        eventually(&format!("the run is {status}"), || self.get(&path)["status"] == status);
        self.get(&path)
    }
}
