//! The one table of actions. It feeds the keymap, the palette, slash commands and the hints.

macro_rules! actions {
    ($($kind:ident { $($action:ident $name:literal $about:literal,)* })*) => {
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum Action {
            $($($action,)*)*
        }

        pub const ACTIONS: &[Row] = &[$($(Row { action: Action::$action, name: $name, about: $about, kind: Kind::$kind },)*)*];
    };
}

pub struct Row {
    pub action: Action,
    /// In a keymap, and after a slash.
    pub name: &'static str,
    pub about: &'static str,
    pub kind: Kind,
}

#[derive(PartialEq)]
pub enum Kind {
    /// In the palette, and a slash command.
    Command,
    /// Means something only as a key.
    Key,
}

actions! {
    Command {
        New "new" "Start another task",
        NextTask "next-task" "Select the next task",
        Tasks "tasks" "Go to an open task by name",
        Conversations "conversations" "Reopen an earlier conversation",
        Find "find" "Search all conversations: /find [TEXT]",
        Stop "stop" "Stop the task, its checks and its sub-agents",
        Resume "resume" "Carry on with a task that failed or was stopped",
        Answer "answer" "Go to what needs you next: a request, or a finished task",
        Review "review" "Show the diff on the whole screen",
        Accept "accept" "Land the lines marked ✓, or all that is not marked ✗",
        Reject "reject" "Drop the lines marked ✗, or all that is not marked ✓",
        Try "try" "Put the change into your checkout on trial",
        Commit "commit" "Accept and commit: /commit [MESSAGE]",
        Push "push" "Accept, commit and push: /push [MESSAGE]",
        Branch "branch" "Put the change on a new branch: /branch [NAME]",
        PullRequest "pull-request" "Push a new branch and open a pull request: /pull-request [NAME]",
        Issue "issue" "Start a task from a GitHub issue: /issue NUMBER [TEXT]",
        Feedback "feedback" "Send the comments and rejected lines to the agent",
        Mend "mend" "Send the failures and flags to the agent",
        SecondOpinion "second-opinion" "Have another agent review: /second-opinion [AGENT or MODEL]",
        Editor "editor" "Open the workspace in your editor, at the cursor",
        Shell "shell" "Open a shell in the workspace",
        CopyOut "copy-out" "Copy out ignored files that the task made",
        Files "files" "Go to a file of the diff by name",
        Search "search" "Search the conversation, or the focused diff or memories",
        Split "split" "Show the diff side by side, or in one column",
        LastTurn "last-turn" "Show only the last turn's diff, or the whole task's",
        Rewind "rewind" "Take files and conversation back to an earlier turn",
        Fork "fork" "Copy the task, as it is or was",
        Race "race" "Give one task to several: /race NAME,NAME TASK",
        Compare "compare" "Show how this result differs from each rival's",
        Pick "pick" "Keep this result of a race, and put the others away",
        Project "project" "Open the project card",
        AcceptFile "accept-file" "Accept the current file of the diff",
        RejectFile "reject-file" "Reject the current file of the diff",
        Undo "undo" "Take the last landing, or what is on trial, back out",
        Verify "verify" "Run every check now",
        Sync "sync" "Give the task your latest edits",
        Plan "plan" "Let the agent only read and plan, or work again",
        Model "model" "Switch model: /model [PROVIDER/MODEL]",
        Pull "pull" "Download a model that runs here: /pull [OWNER/REPO]",
        Title "title" "Name the task, or have a model do it: /title [TEXT]",
        Effort "effort" "Set how hard the model thinks: /effort [LEVEL]",
        Agent "agent" "Choose the agent, or hand the task to another: /agent [NAME]",
        Client "client" "Open the task in its agent's own client",
        Memory "memory" "Browse, correct or forget memories: /memory [QUERY]",
        Remember "remember" "Remember your words here: /remember [TEXT]",
        RememberEverywhere "remember-everywhere" "Remember your words for every project",
        Principle "principle" "Add a rule that is always recalled: /principle [TEXT]",
        Sleep "sleep" "Extract and tidy memories, then shrink the context",
        Summary "summary" "Read or correct the summary of the conversation",
        Persona "persona" "Open a persona's conversation: /persona [NAME]",
        Assign "assign" "Give the task to a persona: /assign [NAME]",
        Introduce "introduce" "Introduce yourself to the task's persona",
        Tools "tools" "List the further tools; accept or delete self-made ones",
        Schedules "schedules" "List or delete this project's schedules",
        Backlog "backlog" "List the tasks for idle work, or add one: /backlog [TEXT]",
        Digest "digest" "Show what was done while you were away",
        Loop "loop" "List the issues of the loop, or queue one: /loop [TEXT]",
        Budget "budget" "Show spending, or set a ceiling: /budget [day] [AMOUNT]",
        Wall "wall" "Tile every task's transcript, or stop",
        Thinking "thinking" "Unfold or fold all thinking",
        PinThinking "pin-thinking" "Show the latest thought in a pane of its own, or stop",
        Details "details" "Unfold or fold all tool output",
        Zoom "zoom" "Give the pane the whole screen, or give it back",
        Wider "wider" "Make the pane wider",
        Narrower "narrower" "Make the pane narrower",
        Hide "hide" "Hide the pane; from the chat, hide or show all others",
        Copy "copy" "Copy the selection, the cursor's item, or the last reply",
        CopyCode "copy-code" "Copy a code block of that message",
        Export "export" "Write the conversation as Markdown: /export [FILE]",
        History "history" "Search your earlier messages",
        EditDraft "edit-draft" "Write the message in your editor",
        Theme "theme" "Switch theme: /theme [NAME]",
        Keymap "keymap" "Switch keymap: /keymap [NAME]",
        Close "close" "Put the task away; muster --resume brings it back",
        Commands "commands" "List every command with its key",
        Help "help" "List every key",
        Detach "detach" "Leave the screen, and let the tasks carry on",
        Quit "quit" "Leave Muster",
    }
    Key {
        Send "send" "Send the message, or steer the turn",
        Newline "newline" "Start a new line",
        UndoTyping "undo-typing" "Undo an edit of the draft",
        RedoTyping "redo-typing" "Redo an edit of the draft",
        Compose "compose" "Return to the composer",
        Leave "leave" "Leave the composer for the transcript, or end a selection",
        NextPane "next-pane" "Focus the next pane",
        PreviousPane "previous-pane" "Focus the previous pane",
        Up "up" "Move up",
        Down "down" "Move down",
        Left "left" "Scroll the diff left",
        Right "right" "Scroll the diff right",
        PageUp "page-up" "Scroll up a page",
        PageDown "page-down" "Scroll down a page",
        Top "top" "Go to the start",
        Bottom "bottom" "Go to the end",
        NextItem "next-item" "Go to the next message, thought or call",
        PreviousItem "previous-item" "Go to the previous message, thought or call",
        Fold "fold" "Unfold or fold the one at the cursor",
        NextFile "next-file" "Go to the next file of the diff",
        PreviousFile "previous-file" "Go to the previous file of the diff",
        NextHunk "next-hunk" "Go to the next hunk",
        PreviousHunk "previous-hunk" "Go to the previous hunk",
        NextMatch "next-match" "Go to the next match",
        PreviousMatch "previous-match" "Go to the previous match",
        Jump "jump" "Go from a failure to its line, or from a memory to its source",
        MoreContext "more-context" "Show more of the file around the hunk",
        Select "select" "Start or end a selection of lines",
        MarkAccept "mark-accept" "Mark the hunk or the selected lines ✓",
        MarkReject "mark-reject" "Mark them ✗",
        MarkFileAccept "mark-file-accept" "Mark the file ✓",
        MarkFileReject "mark-file-reject" "Mark the file ✗",
        Unmark "unmark" "Remove the marks, or the comment, at the cursor",
        Comment "comment" "Comment on the line or the selected lines, or edit a comment",
        Correct "correct" "Correct the memory or the summary",
        Forget "forget" "Forget the memory",
        Allow "allow" "Allow it once",
        Always "always" "Allow it from now on in this project",
        Deny "deny" "Deny it, or leave a question unanswered",
        Explain "explain" "Deny it with a reason, type an answer, or edit the commit message",
        Interrupt "interrupt" "Stop the task, or clear the draft, or quit",
        Redraw "redraw" "Draw the screen afresh",
        Suspend "suspend" "Return to the shell; with tasks at work, detach",
    }
}

impl Action {
    pub fn row(self) -> &'static Row {
        &ACTIONS[self as usize]
    }
}

pub fn commands() -> impl Iterator<Item = &'static Row> {
    ACTIONS.iter().filter(|row| row.kind == Kind::Command)
}

/// How a skill or an agent's own command is typed. One that has the name of one of Muster's takes two slashes.
pub fn their_command(name: &str) -> String {
    format!("{}{name}", if commands().any(|row| row.name == name) { "//" } else { "/" })
}
