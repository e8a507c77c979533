// Each module wires up its own part of the page when it is imported.
import "./shell.js";
import "./models.js";
import "./routing/index.js";
import "./chat/index.js";
import "./talks/deck.js";
import "./talks/presenter.js";
import { openAddress } from "./talks/visiting.js";
import { restore } from "./saving.js";

openAddress(restore());
