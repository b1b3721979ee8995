// Starts the page: the saved work first, then the views, then the connection.

import { setUpBans } from "./bans.js";
import { migrateChapter } from "./chapter.js";
import { connect } from "./connection.js";
import { bindForm, listenToKeys } from "./controls.js";
import { setUpFrame } from "./frame-view.js";
import { setUpGlossary } from "./glossary.js";
import { setUpLines } from "./lines-view.js";
import { setUpModels } from "./models.js";
import { forgetUnusedPictures } from "./pictures.js";
import { setUpReviewing } from "./reviewing.js";
import { setUpSheet } from "./sheet-view.js";
import { draw, restore } from "./state.js";
import { setUpTranslate } from "./translate-view.js";
import { setUpTypesetting } from "./typesetting.js";
import { setUpWrite } from "./write-view.js";

await restore();
migrateChapter();
forgetUnusedPictures();
setUpFrame();
bindForm();
listenToKeys();
setUpWrite();
setUpBans();
setUpTranslate();
setUpReviewing();
setUpLines();
setUpSheet();
setUpTypesetting();
setUpGlossary();
setUpModels();
draw();
document.body.hidden = false;
connect();
