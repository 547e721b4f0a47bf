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
        Stop "stop" "Stop the task, its checks and its sub-agents",
        Resume "resume" "Carry on with a task that failed or was stopped",
        Answer "answer" "Answer the request that waits",
        Review "review" "Show the diff on the whole screen",
        Accept "accept" "Bring the task's change into your checkout",
        Reject "reject" "Drop the task's change",
        AcceptFile "accept-file" "Accept the current file of the diff",
        RejectFile "reject-file" "Reject the current file of the diff",
        Undo "undo" "Take the last accept back out of your checkout",
        Verify "verify" "Run every check now",
        Sync "sync" "Give the task your latest edits",
        Model "model" "Switch model: /model PROVIDER/MODEL",
        Thinking "thinking" "Unfold or fold all thinking",
        Details "details" "Unfold or fold all tool output",
        Zoom "zoom" "Give the pane the whole screen, or give it back",
        Close "close" "Put the task away; muster --resume brings it back",
        Commands "commands" "List every command with its key",
        Quit "quit" "Leave Muster",
    }
    Key {
        Send "send" "Send the message, or steer the turn",
        Newline "newline" "Start a new line",
        Compose "compose" "Return to the composer",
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
        NextFile "next-file" "Go to the next file of the diff",
        PreviousFile "previous-file" "Go to the previous file of the diff",
        Allow "allow" "Allow it once",
        Always "always" "Allow it from now on in this project",
        Deny "deny" "Deny it, or leave a question unanswered",
        Explain "explain" "Deny it with a reason, or type an answer",
        Interrupt "interrupt" "Stop the task, or clear the draft, or quit",
        Redraw "redraw" "Draw the screen afresh",
        Suspend "suspend" "Return to the shell",
    }
}

pub fn commands() -> impl Iterator<Item = &'static Row> {
    ACTIONS.iter().filter(|row| row.kind == Kind::Command)
}
