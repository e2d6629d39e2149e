from ui.panels import Action, View

VIEWS: dict[str, View] = {}
ACTIONS: dict[str, Action] = {}
