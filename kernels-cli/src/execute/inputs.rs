//! The part of a report that describes a call's inputs.

use serde_json::{Value, json};

use crate::report::{create_json_object, format_unused};

#[derive(Default)]
pub struct InputReport {
    descriptions: Vec<(&'static str, String)>,
    generated: Vec<&'static str>,
    /// The arrays, columns and attributes of the input files that the call does not read.
    pub unused: Vec<String>,
}

impl InputReport {
    pub fn add_input(&mut self, name: &'static str, description: String, is_generated: bool) {
        let suffix = if is_generated { ", generated" } else { "" };
        self.descriptions.push((name, description + suffix));
        self.generated.extend(is_generated.then_some(name));
    }

    pub fn append_to(self, lines: &mut Vec<(&'static str, String)>, json: &mut Value) {
        let entries = self.descriptions.iter().map(|(name, text)| (*name, text.as_str()));
        json["inputs"] = create_json_object(entries).into();
        json["generated"] = json!(self.generated);
        json["unused"] = json!(self.unused);
        lines.extend(self.descriptions);
        lines.extend(format_unused(&self.unused));
    }
}
