// Starts the page: the saved work first, then the views, then the connection.

import { connect } from "./core/connection.js";
import { bindForm, listenToKeys } from "./core/controls.js";
import { setUpFrame } from "./core/frame-view.js";
import { setUpModels } from "./core/models.js";
import { draw, restore } from "./core/state.js";
import { migrateChapter } from "./translate/chapter.js";
import { setUpGlossary } from "./translate/glossary.js";
import { setUpLines } from "./translate/lines-view.js";
import { forgetUnusedPictures } from "./translate/pictures.js";
import { setUpReviewing } from "./translate/reviewing.js";
import { setUpSheet } from "./translate/sheet-view.js";
import { setUpTranslate } from "./translate/translate-view.js";
import { setUpTypesetting } from "./translate/typesetting.js";
import { setUpBans } from "./write/bans.js";
import { setUpWrite } from "./write/write-view.js";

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
