//! The variables that commands get. It is an allow-list, so no key slips in under an unexpected name.

use super::{Plan, caches};
use std::collections::BTreeMap;
use std::env::var_os;
use std::ffi::OsString;
use std::path::PathBuf;

const PLAIN: &[&str] = &[
    "LANG",
    "LANGUAGE",
    "LC_ALL",
    "LC_CTYPE",
    "TZ",
    "USER",
    "LOGNAME",
    "RUSTUP_TOOLCHAIN",
    "RUSTFLAGS",
    "PYENV_VERSION",
    "CC",
    "CXX",
    "CFLAGS",
    "CXXFLAGS",
    "LDFLAGS",
    "GOFLAGS",
    "SDKROOT",
];

/// Each names something that commands must be able to read. Some have a default under the home folder.
const FOLDERS: &[(&str, Option<&str>)] = &[
    ("RUSTUP_HOME", Some(".rustup")),
    ("PYENV_ROOT", Some(".pyenv")),
    ("NVM_DIR", Some(".nvm")),
    ("VOLTA_HOME", Some(".volta")),
    ("ASDF_DATA_DIR", Some(".asdf")),
    ("MISE_DATA_DIR", Some(".local/share/mise")),
    ("VIRTUAL_ENV", None),
    ("CONDA_PREFIX", None),
    ("JAVA_HOME", None),
    ("GOROOT", None),
    ("SSL_CERT_FILE", None),
    ("SSL_CERT_DIR", None),
    ("CURL_CA_BUNDLE", None),
    ("REQUESTS_CA_BUNDLE", None),
    ("NODE_EXTRA_CA_CERTS", None),
];

const PROXIES: &[&str] = &["HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy"];

const MIRRORS: &[&str] = &["npm_config_registry", "NPM_CONFIG_REGISTRY", "PIP_INDEX_URL", "UV_DEFAULT_INDEX"];

const FIXED: &[(&str, &str)] = &[
    ("TERM", "dumb"),
    ("NO_COLOR", "1"),
    ("PAGER", "cat"),
    ("GIT_EDITOR", "true"),
    ("GIT_TERMINAL_PROMPT", "0"),
    // Python trusts a cached module whose source has the same size and second, so an edit can go unseen.
    ("PYTHONDONTWRITEBYTECODE", "1"),
    // A compiler cache such as sccache talks to a daemon outside.
    ("RUSTC_WRAPPER", ""),
];

/// Without these, package managers retry for many seconds before they fail.
const OFFLINE: &[(&str, &str)] = &[
    ("CARGO_NET_OFFLINE", "true"),
    ("npm_config_fetch_retries", "0"),
    ("pnpm_config_fetch_retries", "0"),
    ("PIP_RETRIES", "0"),
    ("UV_OFFLINE", "1"),
];

pub fn toolchain_folders() -> impl Iterator<Item = PathBuf> {
    FOLDERS.iter().filter_map(|(name, _)| var_os(name)).map(PathBuf::from)
}

/// For a program outside any sandbox.
pub fn of_user() -> impl Iterator<Item = (String, OsString)> {
    let session = ["HOME", "PATH", "SHELL", "TMPDIR", "DISPLAY", "WAYLAND_DISPLAY", "XAUTHORITY", "XDG_RUNTIME_DIR"];
    let names = [PLAIN, PROXIES, MIRRORS, &session].concat().into_iter().chain(FOLDERS.iter().map(|(name, _)| *name));
    names.filter_map(|name| Some((name.to_owned(), var_os(name)?)))
}

/// `passed` are the names that the user opened. They win over everything here.
pub fn of(plan: &Plan, passed: &[String]) -> Vec<(String, OsString)> {
    let layout = &plan.layout;
    let inherited = |name: &str| Some((name.to_owned(), var_os(name)?));
    let constant = |(name, value): &(&str, &str)| (name.to_string(), value.into());
    let into_workspace =
        |path: PathBuf| path.strip_prefix(&layout.checkout).map_or(path.clone(), |rest| plan.root().join(rest));

    let has_no_login = |url: &OsString| !url.as_encoded_bytes().contains(&b'@');

    let mut variables: BTreeMap<_, _> = PLAIN.iter().copied().filter_map(inherited).collect();
    variables.extend(FIXED.iter().map(constant));
    if plan.has_network {
        variables.extend(PROXIES.iter().copied().filter_map(inherited));
        variables.extend(MIRRORS.iter().copied().filter_map(inherited).filter(|(_, url)| has_no_login(url)));
    } else {
        variables.extend(OFFLINE.iter().map(constant));
    }
    let mut set = |name: &str, value: OsString| drop(variables.insert(name.into(), value));
    for (name, default) in FOLDERS {
        let default = || default.map(|folder| layout.user_home.join(folder)).filter(|folder| folder.exists());
        if let Some(folder) = var_os(name).map(PathBuf::from).or_else(default) {
            set(name, into_workspace(folder).into());
        }
    }
    let path = var_os("PATH").unwrap_or_default();
    let venv = layout.venv.iter().map(|venv| plan.root().join(venv).join("bin"));
    set("PATH", std::env::join_paths(venv.chain(std::env::split_paths(&path).map(into_workspace))).unwrap_or(path));
    if let Some(venv) = &layout.venv {
        set("VIRTUAL_ENV", plan.root().join(venv).into());
        // uv makes environments without pip, and the next pip on PATH would install somewhere else.
        for pip in ["pip", "pip3"] {
            let own = format!(r#"[ -z "$VIRTUAL_ENV" ] || [ -x "$VIRTUAL_ENV/bin/{pip}" ]"#);
            let body =
                format!(r#"() {{ {own} || set -- --python "$VIRTUAL_ENV/bin/python" "$@"; command {pip} "$@"; }}"#);
            set(&format!("BASH_FUNC_{pip}%%"), body.into());
        }
    }
    let (home, cargo_home) = match plan.is_mounted() {
        true => (&layout.user_home, plan.cargo_home.clone()),
        false => (&layout.home, layout.home.join(".cargo")),
    };
    set("HOME", home.into());
    set("CARGO_HOME", cargo_home.into());
    set("TMPDIR", plan.scratch().into());
    set("PYTHONUSERBASE", layout.user_home.join(".local").into());
    set("GIT_CEILING_DIRECTORIES", plan.root().parent().unwrap_or(plan.root()).into());
    // Go reads the user's module downloads as a proxy, and unpacks them into a cache of the sandbox's own.
    let upstream = if plan.has_network {
        var_os("GOPROXY").filter(has_no_login).unwrap_or("https://proxy.golang.org,direct".into())
    } else {
        "off".into()
    };
    set(
        "GOPROXY",
        format!("file://{},{}", layout.user_home.join(caches::GO_DOWNLOADS).display(), upstream.display()).into(),
    );
    // pnpm would otherwise put its store into the project, where it finds that it can make hard links.
    for name in ["npm_config_store_dir", "pnpm_config_store_dir"] {
        set(name, plan.pnpm_store().into());
    }
    set("GOMODCACHE", home.join(".cache/go-mod").into());
    variables.extend(passed.iter().map(String::as_str).filter_map(inherited));
    variables.into_iter().collect()
}
