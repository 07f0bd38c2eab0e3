// Prints the errors that Khronos's validator finds in each file, as JSON: node gltf_validator.js NODE_MODULES FILE...
const { readFileSync } = require("node:fs");

const [modules, ...files] = process.argv.slice(2);
const validator = require(`${modules}/gltf-validator`);
const errorsIn = async (file) => {
  const { issues } = await validator.validateBytes(new Uint8Array(readFileSync(file)), { maxIssues: 0 });
  return issues.messages.filter(({ severity }) => severity === 0).map(({ pointer, message }) => `${file} ${pointer}: ${message}`);
};
Promise.all(files.map(errorsIn)).then((errors) => console.log(JSON.stringify(errors.flat())));
