//! External agents for a world: the real ones on the scripted model, or stand-ins.

use super::{KEY, Step, World, call, json};
use std::fs;
use std::path::{Path, PathBuf};

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/agents").join(name)
}

/// What `scripts/setup agents` installed.
pub fn installed(path: &str) -> String {
    let interfaces = fs::read_to_string("/proc/net/dev").unwrap();
    assert_eq!(
        interfaces.matches(':').count(),
        1,
        "these tests take loopback as their whole network: use `make test-agents`"
    );
    format!("{}/target/tools/agents/{path}", env!("CARGO_MANIFEST_DIR"))
}

impl World {
    /// A folder that a stand-in can write, as `$STAGE`.
    pub fn stage(&self) -> PathBuf {
        let stage = self.outside.join("stage");
        fs::create_dir_all(&stage).unwrap();
        stage
    }

    pub fn put_home(&self, path: &str, content: impl ToString) {
        let path = self.home.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content.to_string()).unwrap();
    }

    /// The agent `fake`, and `gemini` too, become the scripted ACP agent. `extra` is more configuration.
    pub fn fake_agent(&mut self, turn: &str, extra: &str) {
        let (stage, program) = (self.stage(), fixture("acp"));
        self.set_variable("STAGE", stage.display());
        self.set_variable("GEMINI_BIN", program.display());
        let access = format!("env = ['STAGE'], write = [{stage:?}]");
        self.configure(&format!(
            "{extra}\nagents.fake = {{ command = [{program:?}], {access} }}\nagents.gemini = {{ {access} }}"
        ));
        self.play("turn", turn);
    }

    pub fn play(&self, part: &str, script: &str) {
        fs::write(self.stage().join(part), script).unwrap();
    }

    /// Every line that the scripted ACP agent was sent.
    pub fn heard(&self) -> String {
        fs::read_to_string(self.stage().join("heard")).unwrap_or_default()
    }

    /// Sets the real agents up as their user would have, each asking before a command where it can.
    pub fn real_agents(&mut self) {
        let (url, project) = (format!("http://127.0.0.1:{}", self.model.port), self.project.display().to_string());
        let path = format!("{}:{}:/usr/bin:/bin", installed("node_modules/.bin"), installed("base/bin"));
        for (name, value) in [
            ("PATH", &*path),
            ("SHELL", "/bin/bash"),
            ("ANTHROPIC_BASE_URL", &url),
            ("ANTHROPIC_API_KEY", KEY),
            ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"),
            ("GOOGLE_GEMINI_BASE_URL", &url),
            ("GEMINI_API_KEY", KEY),
            ("OPENCODE_DISABLE_MODELS_FETCH", "1"),
            ("OPENCODE_DISABLE_AUTOUPDATE", "1"),
            ("PI_OFFLINE", "1"),
            ("npm_config_offline", "true"),
        ] {
            self.set_variable(name, value);
        }
        self.configure("agents.opencode.env = ['npm_config_offline']");
        let trusted = json!({&project: {"hasTrustDialogAccepted": true}});
        self.put_home(
            ".claude.json",
            json!({"hasCompletedOnboarding": true, "customApiKeyResponses": {"approved": [KEY]}, "projects": trusted}),
        );
        self.put_home(".claude/settings.json", json!({"permissions": {"defaultMode": "default"}}));
        self.put_home(
            ".codex/config.toml",
            format!(
                "model_provider = 'mock'\ncheck_for_update_on_startup = false\nanalytics.enabled = false\n\
                 features = {{ plugins = false, apps = false }}\nprojects.'{project}'.trust_level = 'trusted'\n\
                 [model_providers.mock]\nname = 'mock'\nbase_url = '{url}/v1'\nenv_key = 'MOCK_API_KEY'\nwire_api = 'responses'\n"
            ),
        );
        let model = json!({"reasoning": true, "limit": {"context": 200_000, "output": 32_000}});
        let options = json!({"baseURL": format!("{url}/v1"), "apiKey": "{env:MOCK_API_KEY}"});
        let provider =
            json!({"npm": "@ai-sdk/openai-compatible", "options": options, "models": {"mock": model, "other": model}});
        self.put_home(
            ".config/opencode/opencode.json",
            json!({"model": "mock/mock", "enabled_providers": ["mock"], "provider": {"mock": provider}, "permission": {"bash": "ask"}}),
        );
        self.put_home(".pi/agent/settings.json", json!({"defaultProvider": "mock", "defaultModel": "mock"}));
        let models = ["mock", "other"].map(|id| json!({"id": id, "reasoning": true}));
        let provider = json!({"baseUrl": format!("{url}/v1"), "api": "openai-completions", "apiKey": "$MOCK_API_KEY", "models": models});
        self.put_home(".pi/agent/models.json", json!({"providers": {"mock": provider}}));
        self.put_home(
            ".gemini/settings.json",
            json!({
                "general": {"enableAutoUpdate": false, "enableAutoUpdateNotification": false},
                "privacy": {"usageStatisticsEnabled": false},
                "security": {"auth": {"selectedType": "gemini-api-key"}},
                "model": {"name": "gemini-2.5-pro"},
            }),
        );
    }

    /// The call with which `agent` writes a file of the project.
    pub fn writes(&self, agent: &str, name: &str, line: &str) -> Step {
        let (path, content) = (self.project.join(name), format!("{line}\n"));
        match agent {
            "claude" => call("Write", json!({"file_path": path, "content": content})),
            "codex" => {
                script("apply_patch", json!(format!("*** Begin Patch\n*** Add File: {name}\n+{content}*** End Patch")))
            }
            "opencode" => call("write", json!({"filePath": path, "content": content})),
            "gemini" => call("write_file", json!({"file_path": path, "content": content})),
            _ => call("write", json!({"path": name, "content": content})),
        }
    }
}

/// The call with which `agent` runs a command. All but pi ask first.
pub fn runs(agent: &str, command: &str) -> Step {
    match agent {
        "claude" => call("Bash", json!({"command": command})),
        "codex" => script(
            "exec_command",
            json!({"cmd": command, "sandbox_permissions": "require_escalated", "justification": "It must."}),
        ),
        "gemini" => call("run_shell_command", json!({"command": command})),
        _ => call("bash", json!({"command": command, "description": "Run it"})),
    }
}

/// Codex's model reaches its tools through JavaScript.
pub fn script(tool: &str, argument: super::Value) -> Step {
    call("exec", json!(format!("text(await tools.{tool}({argument}))")))
}
