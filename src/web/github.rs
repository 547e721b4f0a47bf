//! GitHub's REST API: reading issues and pull requests, and opening one.

use super::{Method, RequestBuilder, items, json, request, with_json, words};
use crate::config::{self, Services};
use crate::protocol::{Context, Error, Result, text};
use serde_json::{Value, json};

const PAGE: usize = 100;
const MOST_PAGES: usize = 5;

/// A repository as `OWNER/NAME`, and an issue or a pull request in it.
#[derive(Clone, Debug, PartialEq)]
pub struct Reference {
    pub repository: String,
    pub number: Option<u64>,
}

impl std::fmt::Display for Reference {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}{}", self.repository, self.number.map(|number| format!("#{number}")).unwrap_or_default())
    }
}

impl Reference {
    /// `12`, `#12`, `OWNER/NAME`, `OWNER/NAME#12`, or an address on the web. `remotes` are the project's, best first.
    pub fn parse(given: &str, remotes: &[String], services: &Services) -> Result<Self> {
        let given = given.trim();
        let short = pattern!(r"^([\w-]+/[\w.-]*[\w-][\w.-]*)?(?:(?:^|#)(\d{1,18}))?$").captures(given);
        let long = pattern!(r"^(https?://[^/]+/[^/]+/[^/]+)/(?:issues|pull)/(\d{1,18})\b").captures(given);
        let (repository, number) = match (&short, &long) {
            (Some(found), _) => {
                let own = || remotes.iter().find_map(|url| repository(url, services));
                (found.get(1).map(|it| it.as_str().into()).or_else(own), found.get(2))
            }
            (_, Some(found)) => (repository(&found[1], services), found.get(2)),
            _ => (repository(given, services), None),
        };
        let unknown = || {
            Error::usage(format!("`{given}` names no repository on {}", host(services)))
                .hint("Write OWNER/NAME#NUMBER, or only the number in a project whose remote is there.")
        };
        Ok(Self {
            repository: repository.ok_or_else(unknown)?.to_lowercase(),
            number: number.and_then(|it| it.as_str().parse().ok()),
        })
    }
}

fn host(services: &Services) -> String {
    let url = super::url(&services.github_url).ok();
    url.as_ref().and_then(|url| url.host_str()).unwrap_or_default().trim_start_matches("api.").into()
}

/// From a remote's address in any of git's forms, if it is on the GitHub of the settings.
pub fn repository(url: &str, services: &Services) -> Option<String> {
    let form = pattern!(r"^(?:\w+://)?(?:[^@/]+@)?([^:/]+)(?::\d+/|[:/])([\w-]+/[\w.-]*?[\w-][\w.-]*?)(?:\.git)?/?$");
    let (_, [at, name]) = form.captures(url)?.extract();
    // People reach two accounts through SSH aliases such as github.com-work.
    let rest = at.trim_start_matches("ssh.").trim_start_matches("www.").strip_prefix(&host(services))?;
    (rest.is_empty() || (rest.starts_with('-') && !rest.contains('.'))).then(|| name.into())
}

pub struct Github {
    base: String,
    token: Option<String>,
}

pub struct PullRequest<'a> {
    pub repository: &'a str,
    /// `OWNER:BRANCH`.
    pub head: &'a str,
    pub base: &'a str,
    pub title: &'a str,
    pub body: &'a str,
}

impl Github {
    pub async fn open(services: &Services) -> Result<Self> {
        // As with GitHub's own client, a token for github.com goes to no other server.
        let names = if host(services) == "github.com" {
            ["GH_TOKEN", "GITHUB_TOKEN"]
        } else {
            ["GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN"]
        };
        let token = match &services.github_token_command {
            Some(command) => {
                Some(config::from_command(command).await.context(|| "services.github_token_command failed")?)
            }
            None => names.into_iter().find_map(config::variable),
        };
        Ok(Self { base: services.github_url.clone(), token })
    }

    pub fn check_has_token(&self) -> Result<()> {
        let hint = "Set GH_TOKEN, or services.github_token_command to `gh auth token`.";
        self.token.as_ref().map(drop).ok_or_else(|| Error::new("a pull request needs a token for GitHub").hint(hint))
    }

    /// Its title, and all of it as text. Without a number, the open issues and pull requests.
    pub async fn read(&self, Reference { repository, number }: &Reference) -> Result<(String, String)> {
        let Some(number) = number else {
            let line = |it: &Value| format!("#{} {}: {}\n", it["number"], kind(it), words(&it["title"]));
            let open = self.get(&format!("{repository}/issues"), &[("per_page", "100")]).await?;
            return Ok((
                repository.clone(),
                format!("Open, latest first:\n{}", String::from_iter(items(&open).iter().map(line))),
            ));
        };
        let issue = self.get(&format!("{repository}/issues/{number}"), &[]).await?;
        let (title, labels) =
            (words(&issue["title"]), Vec::from_iter(items(&issue["labels"]).iter().map(|it| words(&it["name"]))));
        let said = |it: &Value| {
            let place = it["path"].as_str().map(|path| {
                format!(" on {path}:{}", it["line"].as_u64().or(it["original_line"].as_u64()).unwrap_or(1))
            });
            let (author, date) =
                (words(&it["user"]["login"]), it["created_at"].as_str().unwrap_or(words(&it["submitted_at"])));
            format!(
                "## {author}, {date:.10}{}\n{}",
                place.unwrap_or_default(),
                words(&it["body"]).replace("\r\n", "\n")
            )
        };
        let mut parts = vec![
            format!("# {title}\n{}, {}. Labels: {}", kind(&issue), words(&issue["state"]), labels.join(", ")),
            said(&issue),
        ];
        let (list, is_pull) =
            (async |path: &str| self.list(&format!("{repository}/{path}")).await, issue["pull_request"].is_object());
        if issue["comments"] != 0 {
            parts.extend(list(&format!("issues/{number}/comments")).await?.iter().map(said));
        }
        if is_pull {
            let [reviews, comments, files] =
                ["reviews", "comments", "files"].map(|part| format!("pulls/{number}/{part}"));
            let (reviews, comments, files) = tokio::try_join!(list(&reviews), list(&comments), list(&files))?;
            parts.extend(reviews.iter().map(|it| format!("{}\nReview: {}", said(it), words(&it["state"]))));
            parts.extend(comments.iter().map(said));
            let patch = |it: &Value| {
                format!(
                    "## {} ({})\n{}",
                    words(&it["filename"]),
                    words(&it["status"]),
                    text::fenced(words(&it["patch"]))
                )
            };
            parts.extend(files.iter().map(patch));
        }
        Ok((title.into(), parts.join("\n\n")))
    }

    /// Returns its address. One that is open for the branch gets the body as a comment, since its own may have been edited.
    pub async fn propose(
        &self,
        PullRequest { repository, head, base, title, body }: PullRequest<'_>,
    ) -> Result<String> {
        let post = async |path: String, body| {
            json(with_json(self.request(Method::POST, &path, &[])?, &body)).await.context(|| "GitHub failed")
        };
        let pull = match items(&self.get(&format!("{repository}/pulls"), &[("head", head), ("base", base)]).await?) {
            [open, ..] => post(format!("{repository}/issues/{}/comments", open["number"]), json!({"body": body}))
                .await
                .map(|_| open.clone())?,
            [] => {
                post(format!("{repository}/pulls"), json!({"title": title, "head": head, "base": base, "body": body}))
                    .await?
            }
        };
        Ok(serde_json::from_value(pull["html_url"].clone())?)
    }

    async fn list(&self, path: &str) -> Result<Vec<Value>> {
        let mut all = Vec::new();
        for page in 1..=MOST_PAGES {
            all.extend_from_slice(items(
                &self.get(path, &[("per_page", &PAGE.to_string()), ("page", &page.to_string())]).await?,
            ));
            if all.len() < page * PAGE {
                return Ok(all);
            }
        }
        let cut = format!("Muster reads only the first {}.", all.len());
        Ok([all, vec![json!({"body": cut, "patch": cut})]].concat())
    }

    async fn get(&self, path: &str, query: &[(&str, &str)]) -> Result<Value> {
        let hint = if self.token.is_some() {
            "Check the name, and what the token may read."
        } else {
            "A private repository needs GH_TOKEN."
        };
        json(self.request(Method::GET, path, query)?)
            .await
            .context(|| "GitHub failed")
            .map_err(|error| error.hint(hint))
    }

    fn request(&self, method: Method, path: &str, query: &[(&str, &str)]) -> Result<RequestBuilder> {
        let request = request(method, &self.base, &format!("/repos/{path}"), query)?
            .header("accept", "application/vnd.github+json");
        Ok(self.token.iter().fold(request, |request, token| request.bearer_auth(token.trim())))
    }
}

fn kind(issue: &Value) -> &'static str {
    if issue["pull_request"].is_object() { "Pull request" } else { "Issue" }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn references_are_read_in_each_form() {
        let services = Services { github_url: "https://api.github.com".into(), ..Services::default() };
        let remotes = ["https://gitlab.com/no/no.git".into(), "git@github.com-work:Me/app.js.git".into()];
        for (given, meant) in [
            ("12", Some("me/app.js#12")),
            ("#12", Some("me/app.js#12")),
            ("", Some("me/app.js")),
            ("a/b2", Some("a/b2")),
            ("a/b#3", Some("a/b#3")),
            ("https://github.com/a/b/pull/4/files", Some("a/b#4")),
            ("ssh://git@ssh.github.com:443/a/b.git", Some("a/b")),
            ("https://github.com.example/a/b/issues/4", None),
            ("a/..#1", None),
            ("a/b/../../../user", None),
        ] {
            assert_eq!(
                Reference::parse(given, &remotes, &services).ok().map(|it| it.to_string()).as_deref(),
                meant,
                "{given}"
            );
        }
    }
}

#[cfg(test)]
mod properties {
    use super::*;
    use crate::protocol::fuzz::soup;

    proptest::proptest! {
        #[test]
        fn a_reference_stays_within_one_repository(text in soup("https://github.com/ git@github.com: a/b a / .. . # 12 /pull/ ? .git")) {
            let services = Services { github_url: "https://api.github.com".into(), ..Services::default() };
            if let Ok(found) = Reference::parse(&text, &[], &services) {
                let address = super::super::url(&format!("https://x/repos/{}", found.repository)).unwrap();
                assert_eq!((address.path_segments().unwrap().count(), address.query(), address.fragment()), (3, None, None));
                assert_eq!(Reference::parse(&found.to_string(), &[], &services).unwrap(), found);
            }
        }
    }
}
