"""One module for each tab. Its `build` lays out the components, and then wires their events to handlers.

Handlers take and return plain values. `*form` stands for the settings form's values, which `ui.form_values` reads.
"""
